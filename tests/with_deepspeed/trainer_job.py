"""Trains distilgpt2 for a few steps with the Hugging Face Trainer, and prints the losses.

Usage: trainer_job.py MODEL_FOLDER, alone for plain AdamW or under a launcher for ZeRO 2 with the optimizer offloaded.
"""

import json
import os
import sys

import torch
import transformers

RANKS, ROWS, STEPS = int(os.environ.get("WORLD_SIZE", 1)), 4, 3
ZERO = {
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_clipping": "auto",
    "optimizer": {"type": "AdamW", "params": dict.fromkeys(["lr", "betas", "eps", "weight_decay"], "auto")},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}, "reduce_bucket_size": 5e7},
}

torch.manual_seed(0)
no_dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[-1], **no_dropout)
rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(1000, (ROWS, 16))]
arguments = transformers.TrainingArguments(
    output_dir="trainer",
    use_cpu=True,  # without it, each rank of a job with no GPU takes itself for the only one
    per_device_train_batch_size=ROWS // RANKS,
    max_steps=STEPS,
    learning_rate=1e-4,
    lr_scheduler_type="constant",
    max_grad_norm=0,
    logging_steps=1,
    save_strategy="no",
    optim="adamw_torch",
    deepspeed=ZERO if RANKS > 1 else None,
)
trainer = transformers.Trainer(model=model, args=arguments, train_dataset=rows)
trainer.train()
if trainer.is_world_process_zero():
    print("\nlosses", json.dumps([entry["loss"] for entry in trainer.state.log_history if "loss" in entry]))
if RANKS > 1:
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
