/* Stands in for MUSA's runtime header as mcc sees it, with the language of kernels. */
#ifndef SIM_GPU_MCC_RUNTIME_H
#define SIM_GPU_MCC_RUNTIME_H

extern "C" {
#include "../include/musa_runtime.h"
}

#include "../../kernel_language.h"

#endif
