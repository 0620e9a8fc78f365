/* A library hears of each stream after it is created and before it is destroyed. */
#include "rig.h"

typedef struct { aclrtStream created, destroyed; int calls; } Heard;

static void hear(aclrtStream stream, aclrtStreamState state, void *argument) {
    Heard *heard = argument;
    heard->calls++;
    *(state == ACL_RT_STREAM_STATE_CREATE_POST ? &heard->created : &heard->destroyed) = stream;
    /* The stream is usable in both states. */
    OK(aclrtSynchronizeStream(stream));
}

int main(void) {
    Heard heard = {0};
    aclrtStream stream;
    OK(aclrtRegStreamStateCallback("test", hear, &heard));
    EXPECT(ACL_ERROR_RT_PARAM_INVALID, aclrtRegStreamStateCallback("test", hear, NULL));
    OK(aclrtSetDevice(0));
    for (int force = 0; force < 2; force++) {
        OK(aclrtCreateStream(&stream));
        EXPECT(true, heard.created == stream && heard.destroyed != stream);
        OK(force ? aclrtDestroyStreamForce(stream) : aclrtDestroyStream(stream));
        EXPECT(true, heard.destroyed == stream);
    }
    EXPECT(ACL_ERROR_RT_INVALID_HANDLE, aclrtDestroyStreamForce(stream));
    OK(aclrtRegStreamStateCallback("test", NULL, NULL));
    OK(aclrtCreateStream(&stream) || aclrtDestroyStream(stream));
    EXPECT(4, heard.calls);

    OK(aclrtCreateStream(&stream) || aclrtRegStreamStateCallback("test", hear, &heard) || aclFinalize());
    EXPECT(true, heard.destroyed == stream);
    return 0;
}
