//! HCCL's C interface over `aicpu-host`.
