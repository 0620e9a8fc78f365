/* A libhccl.so whose only operator does nothing. */
int HcclBroadcast(void) { return 0; }
