"""Trains a small transformer, on `npu` devices with HCCL or on the CPU with Gloo.

aicpu launch --devices 4 -- torchrun --nproc-per-node 4 train.py ddp
TORCH_DEVICE_BACKEND_AUTOLOAD=0 torchrun --nproc-per-node 4 train.py ddp --backend gloo
"""

import argparse
import gc
import json
import os
import time

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

VOCABULARY, WIDTH, LENGTH, BATCH = 256, 128, 64, 8


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.places = nn.Embedding(LENGTH, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        x: Tensor = self.tokens(tokens) + self.places(torch.arange(LENGTH, device=tokens.device))
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH, tokens.device)
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        logits: Tensor = self.head(x)
        return logits


def parallelize(model: Transformer, method: str, device: torch.device) -> nn.Module:
    if method == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    if method == "fsdp1":
        policy = ModuleWrapPolicy([nn.TransformerEncoderLayer])
        return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=device)
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    for module in *model.layers, model:
        fully_shard(module, mesh=mesh)
    return model


def train(method: str, device: torch.device) -> None:
    torch.manual_seed(0)
    model = parallelize(Transformer().to(device), method, device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    generator = torch.Generator().manual_seed(dist.get_rank())
    losses, start = [], time.perf_counter()
    for _ in range(20):
        # Each sequence counts up from a random token.
        first = torch.randint(VOCABULARY, (BATCH, 1), generator=generator)
        tokens = ((first + torch.arange(LENGTH + 1)) % VOCABULARY).to(device)
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.all_reduce(total := loss.detach().clone())
        losses.append(total.item() / dist.get_world_size())
    if dist.get_rank() == 0:
        print(json.dumps({"losses": losses, "seconds": time.perf_counter() - start}))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("method", choices=["ddp", "fsdp", "fsdp1"])
    parser.add_argument("--backend", choices=["hccl", "gloo"], default="hccl")
    arguments = parser.parse_args()
    device = torch.device("cpu")
    if arguments.backend == "hccl":
        import torch_npu

        device = torch.device("npu", int(os.environ["LOCAL_RANK"]))
        torch_npu.npu.set_device(device)
    dist.init_process_group(arguments.backend)
    train(arguments.method, device)
    # Gloo can hang if the model is freed after the process group.
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
