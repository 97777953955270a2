"""Uses transformers as any program would. Only the listing of groups names symm."""

import subprocess
import sys
import tempfile

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments


def train(model, tokens, folder):
    on_cpu = {} if torch.cuda.is_available() else {"use_cpu": True, "ddp_backend": "gloo"}
    arguments = TrainingArguments(
        folder, max_steps=6, per_device_train_batch_size=2, save_strategy="no", **on_cpu
    )
    before = model.lm_head.weight.detach().clone()
    samples = [{"input_ids": each, "labels": each} for each in tokens]
    Trainer(model, arguments, train_dataset=samples).train()
    assert not torch.equal(model.lm_head.weight.cpu(), before)
    weights = [None, None]
    dist.all_gather_object(weights, [each.double().sum().item() for each in model.parameters()])
    assert weights[0] == weights[1], weights


def shard(model, tokens, folder):
    model.save_pretrained(folder)
    sharded = AutoModelForCausalLM.from_pretrained(folder, tp_plan="auto")
    with torch.no_grad():
        logits = sharded(tokens.to(sharded.device)).logits.cpu()
        torch.testing.assert_close(logits, model(tokens).logits, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    action, symmctl = sys.argv[1:]
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=512,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    llama = AutoModelForCausalLM.from_config(config)
    with tempfile.TemporaryDirectory() as scratch:
        {"train": train, "shard": shard}[action](llama, torch.randint(512, (32, 16)), scratch)
    assert "torch-0-" in subprocess.check_output([symmctl, "groups"], text=True)
    dist.barrier()
    dist.destroy_process_group()
