# shellcheck shell=bash
# What the scripts share: installing packages, and building. Sourced, not run.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Installs those of the named Debian packages that are missing.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian; assuming that the equivalents of these are installed: $*" >&2
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>&1) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing the missing packages: ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_build_packages() {
  install_packages g++ cmake ninja-build lld pkgconf ccache python3 \
    libabsl-dev llvm-19-dev libzstd-dev zlib1g-dev libsleef-dev libtbb-dev libopenblas-dev \
    libxxhash-dev nlohmann-json3-dev libzip-dev libdlpack-dev libgtest-dev libgmock-dev \
    ocl-icd-opencl-dev libclblast-dev libopenmpi-dev openmpi-bin \
    libstb-dev libsndfile1-dev  # for the examples alone
}

# With these, every checkout shares one ccache, wherever it is, precompiled header included.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
export CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime,pch_defines,time_macros

# build FOLDER TARGET [CMAKE_OPTION...]
build() {
  local folder=$1 target=$2
  shift 2
  # A folder that is already configured keeps its generator.
  CMAKE_GENERATOR=Ninja CMAKE_CXX_COMPILER_LAUNCHER=ccache cmake -S "$root" -B "$folder" "$@"
  cmake --build "$folder" --target "$target" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}
