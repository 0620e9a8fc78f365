/* A library whose only function does nothing. */
int NAME(void) { return STATUS; }
