// Stands in for Nsight: NVTX loads it, and it prints each range to standard output.
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* range) {
  (void)domain;
  return printf("<%s>", range->messageType == NVTX_MESSAGE_TYPE_ASCII ? range->message.ascii : "");
}

static int pop(nvtxDomainHandle_t domain) {
  (void)domain;
  return printf("</>");
}

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  const NvtxExportTableCallbacks* callbacks = export_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable table = NULL;
  unsigned size = 0;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size)) return 0;
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)(void (*)(void))push;
  *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)(void (*)(void))pop;
  return 1;
}
