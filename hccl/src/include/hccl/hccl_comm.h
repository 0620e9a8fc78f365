/* Communicators. Link with -lhcomm or -lhccl. A communicator is created on the calling thread's current device. */
#ifndef AICPU_HCCL_COMM_H
#define AICPU_HCCL_COMM_H

#include <string.h>

#include "../acl/acl.h"
#include "hccl_launch.h"
#include "hccl_res.h"
#include "hccl_sym_win.h"
#include "hccl_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Initialises a config so that every setting comes from the environment. */
static inline void HcclCommConfigInit(HcclCommConfig *config) {
    const uint64_t size = sizeof *config;
    const uint32_t magic_and_version[2] = {0xF0F0F0F0u, 11};
    if (!config) return;
    memset(config, 0, sizeof *config);
    memcpy(config->reserved, &size, sizeof size);
    memcpy(config->reserved + sizeof size, magic_and_version, sizeof magic_and_version);
    config->hcclBufferSize = config->hcclDeterministic = config->hcclChannelSqDepth = UINT32_MAX;
    config->hcclRdmaTrafficClass = config->hcclRdmaServiceLevel = config->hcclQos = UINT32_MAX;
    config->hcclExecTimeOut = -1;
    config->hcclSymWinMaxMemSizePerRank = 16;
}

/* One process calls this once for each communicator, and sends the result to all ranks. */
HcclResult HcclGetRootInfo(HcclRootInfo *root);

/* These four calls block until every rank has joined. */
HcclResult HcclCommInitRootInfo(uint32_t ranks, const HcclRootInfo *root, uint32_t rank, HcclComm *comm);
HcclResult HcclCommInitRootInfoConfig(uint32_t ranks, const HcclRootInfo *root, uint32_t rank,
                                      const HcclCommConfig *config, HcclComm *comm);
HcclResult HcclCommInitClusterInfo(const char *rank_table_path, uint32_t rank, HcclComm *comm);
HcclResult HcclCommInitClusterInfoConfig(const char *rank_table_path, uint32_t rank, HcclCommConfig *config,
                                         HcclComm *comm);

/* Creates all ranks in this process. comms[r] is on devices[r]. */
HcclResult HcclCommInitAll(uint32_t ranks, int32_t *devices, HcclComm *comms);
/* `rank` is the caller's index in `members`. A rank that is not a member may pass null members and the id
 * 0xFFFFFFFF. */
HcclResult HcclCreateSubCommConfig(HcclComm *parent, uint32_t ranks, uint32_t *members, uint64_t id, uint32_t rank,
                                   HcclCommConfig *config, HcclComm *comm);
HcclResult HcclCommDestroy(HcclComm comm);

HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank);
HcclResult HcclGetRankSize(HcclComm comm, uint32_t *ranks);
/* `name` must have room for COMM_NAME_MAX_LENGTH bytes. */
HcclResult HcclGetCommName(HcclComm comm, char *name);
HcclResult HcclCommGetHandleWithName(const char *name, HcclComm *comm);
HcclResult HcclCommGetStatus(const char *name, HcclCommStatus *status);
/* Stores HCCL_E_REMOTE in `error` once the communicator has failed. */
HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult *error);
const char *HcclGetErrorString(HcclResult result);

HcclResult HcclBarrier(HcclComm comm, aclrtStream stream);
/* Suspending discards the queued work. Resuming blocks until every rank resumes. */
HcclResult HcclCommSuspend(HcclComm comm);
HcclResult HcclCommResume(HcclComm comm);

/* Inside a group, a thread's calls that create communicators, send or receive are deferred. The outermost
 * HcclGroupEnd runs them concurrently. */
HcclResult HcclGroupStart(void);
HcclResult HcclGroupEnd(void);
HcclResult HcclGroupStatusGet(bool *open);

typedef enum {
    HCCL_COMM_STATE_PHASE_INVALID = -1, HCCL_COMM_STATE_PHASE_DESTROY_PRE, HCCL_COMM_STATE_PHASE_DESTROY_POST,
    HCCL_COMM_STATE_PHASE_RESUME_PRE, HCCL_COMM_STATE_PHASE_RESUME_POST
} HcclCommStatePhase;
typedef HcclResult (*HcclCommStateCallback)(HcclComm comm, HcclCommStatePhase phase, void *argument);
/* The callback runs before and after every HcclCommDestroy and HcclCommResume. It replaces one of the same name. */
HcclResult HcclCommRegCommStateCallback(const char *name, HcclCommStateCallback callback, void *argument);

typedef enum {
    HCCL_OP_EXPANSION_MODE_INVALID = -1, HCCL_OP_EXPANSION_MODE_AI_CPU, HCCL_OP_EXPANSION_MODE_AIV,
    HCCL_OP_EXPANSION_MODE_HOST, HCCL_OP_EXPANSION_MODE_HOST_TS, HCCL_OP_EXPANSION_MODE_CCU_MS,
    HCCL_OP_EXPANSION_MODE_CCU_SCHED, HCCL_OP_EXPANSION_AIV_ONLY
} HcclOpExpansionMode;
typedef enum { HCCL_CONFIG_TYPE_INVALID = -1, HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, HCCL_CONFIG_TYPE_HCCL_ALGO } HcclConfigType;
/* The mode is always AI_CPU. The algorithm is always an empty string, and needs room for 1600 bytes. */
HcclResult HcclConfigGetInfo(HcclComm comm, HcclConfigType type, uint32_t bytes, void *value);

/* A setting applies to the communicators that this process creates afterwards. */
HcclResult HcclSetConfig(HcclConfig key, HcclConfigValue value);
HcclResult HcclGetConfig(HcclConfig key, HcclConfigValue *value);
uint32_t HcclGetCommConfigCapability(void);

#ifdef __cplusplus
}
#endif
#endif
