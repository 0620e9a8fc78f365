/* CANN has this header in both folders. */
#include "../hccl/hcomm_res_defs.h"
