/* A process for each rank, under mpirun: first from root info, then from the rank table in argv[1]. */
#include <mpi.h>

#include "operators.h"

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    Rank me = {rank, ranks, NULL, NULL};
    OK(aclInit(NULL));
    OK(aclrtSetDevice(rank));
    OK(aclrtCreateStream(&me.stream));

    HcclRootInfo root;
    if (rank == 0) OK(HcclGetRootInfo(&root));
    MPI_Bcast(&root, sizeof root, MPI_BYTE, 0, MPI_COMM_WORLD);
    OK(HcclCommInitRootInfo(ranks, &root, rank, &me.comm));
    every_operator(me);
    OK(HcclCommDestroy(me.comm));

    HcclComm second;
    OK(HcclCommInitClusterInfo(argv[1], rank, &me.comm));
    EXPECT(HCCL_E_PARA, HcclCommInitClusterInfo(argv[1], rank, &second));
    every_operator(me);
    OK(HcclCommDestroy(me.comm));

    OK(aclrtDestroyStream(me.stream));
    OK(aclrtResetDevice(rank));
    OK(aclFinalize());
    return MPI_Finalize();
}
