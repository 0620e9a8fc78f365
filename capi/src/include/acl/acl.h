/* The virtual NPU's runtime. */
#ifndef AICPU_ACL_H
#define AICPU_ACL_H

#include "acl_rt.h"

#endif
