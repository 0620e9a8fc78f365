/* A thread for each rank. It is also compiled as C++. */
#include "operators.h"

int main(void) {
    OK(aclInit(NULL));
    run_ranks(3, NULL, every_operator);
    return aclFinalize();
}
