// oneDNN, loaded on first use. Braze's own threads call it, each for a part of the work, since
// those of OpenMP do not come back in a child of fork.
#pragma once

#include "runtime/calls/library_call.h"
#include "support/shared_library.h"

namespace braze::runtime {

// Whether it is installed and can take such a call, and no cap on address space could make it fail.
bool has_onednn(ir::OptionalCall call);

PreparedCall prepare_onednn_product(const ir::Plan& plan, const ir::Step& step);
PreparedCall prepare_onednn_convolution(const ir::Plan& plan, const ir::Step& step);
bool has_onednn_convolutions();

// While it lives, oneDNN plans for and runs on the calling thread alone.
class WithoutOpenMp {
 public:
  struct Controls {
    Controls() = default;
    explicit Controls(const support::SharedLibrary& library)
        : get(library.find_optional<int()>("omp_get_max_threads")),
          set(library.find_optional<void(int)>("omp_set_num_threads")) {}
    [[nodiscard]] bool exist() const { return get != nullptr && set != nullptr; }

    int (*get)() = nullptr;
    void (*set)(int) = nullptr;
  };

  explicit WithoutOpenMp(const Controls& controls) : controls_(controls), before_(controls.get()) {
    controls_.set(1);
  }
  WithoutOpenMp(const WithoutOpenMp&) = delete;
  WithoutOpenMp& operator=(const WithoutOpenMp&) = delete;
  ~WithoutOpenMp() { controls_.set(before_); }

 private:
  const Controls& controls_;
  int before_;
};

}  // namespace braze::runtime
