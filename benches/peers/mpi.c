/* Usage: mpi send|allreduce BYTES CALLS BATCHES. Prints each batch's seconds per call. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, ranks, sending = strcmp(argv[1], "send") == 0;
    int count = atoi(argv[2]) / (int)sizeof(float), calls = atoi(argv[3]), batches = atoi(argv[4]);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    float *input = malloc(count * sizeof(float)), *output = calloc(count, sizeof(float));
    for (int i = 0; i < count; i++) input[i] = 1;

    for (int batch = 0; batch < batches; batch++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        for (int call = 0; call < calls; call++) {
            if (!sending) MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
            else if (rank == 0) MPI_Send(input, count, MPI_FLOAT, 1, 0, MPI_COMM_WORLD);
            else MPI_Recv(output, count, MPI_FLOAT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) printf("%.9f\n", (MPI_Wtime() - start) / calls);
    }
    MPI_Finalize();
    return rank == 1 && output[count - 1] != (sending ? 1 : ranks);
}
