#include "copy.h"

unsigned Copy(void *arguments) {
    const struct Copy *call = arguments;
    int32_t status = HcommThreadNotifyWaitOnThread(call->thread, 0, 60);
    if (!status) status = copy(call);
    return (unsigned)(status ? status : HcommThreadNotifyRecordOnThread(call->thread, call->host, 0));
}
