/* The runtime interface of the virtual NPU. */
#ifndef AICPU_ACL_H
#define AICPU_ACL_H

#include "acl_rt.h"
#include "acl_stubs.h"

#endif
