"""Real models with random weights and seeded, varying input shapes. Each returns a checksum."""

import random
from collections.abc import Callable
from typing import Any

import peft
import steps
import torch
import torchvision
import transformers as hf
import unet


def _build(make: Callable[[], Any]) -> Any:
    with torch.device("cuda"):
        model = make().to(torch.bfloat16)
    steps.end()
    return model


def _tokens(batch: int, length: int, vocabulary: int = 32000) -> Any:
    return torch.randint(vocabulary, (batch, length), device="cuda")


def _images(*shape: int) -> Any:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def _train(model: Any, count: int, loss_of_batch: Callable[[], Any]) -> float:
    model.train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-5)
    for _ in range(count):
        loss = loss_of_batch()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        steps.end()
    return float(loss.item())


def _train_on_text(model: Any, count: int, batch: int, shortest: int, longest: int) -> float:
    def loss() -> Any:
        ids = _tokens(batch, random.randint(shortest, longest))
        return model(input_ids=ids, labels=ids, use_cache=False).loss

    return _train(model, count, loss)


def _llama() -> Any:
    config = hf.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
    )
    return _build(lambda: hf.LlamaForCausalLM(config))


def gpt2_train() -> float:
    config = hf.GPT2Config(n_embd=1024, n_layer=24, n_head=16)
    return _train_on_text(_build(lambda: hf.GPT2LMHeadModel(config)), 12, 16, 128, 1024)


def llama_lora() -> float:
    model = _llama()
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    lora = peft.LoraConfig(r=16, target_modules=["q_proj", "v_proj"])
    return _train_on_text(peft.get_peft_model(model, lora), 12, 4, 256, 2048)


def llama_generate() -> float:
    def after_token(_ids: Any, scores: Any) -> Any:
        steps.end()
        return scores

    model = _llama().eval()
    total = 0.0
    for _ in range(8):
        ids = _tokens(random.randint(1, 32), random.randint(64, 3000))
        total += (
            model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                min_new_tokens=12,
                max_new_tokens=12,
                do_sample=False,
                pad_token_id=0,
                logits_processor=[after_token],
            )
            .sum()
            .item()
        )
    return total


def mixtral_train() -> float:
    config = hf.MixtralConfig(
        hidden_size=1024,
        intermediate_size=3584,
        num_hidden_layers=8,
        num_attention_heads=16,
        num_key_value_heads=4,
        experts_implementation="eager",
    )
    return _train_on_text(_build(lambda: hf.MixtralForCausalLM(config)), 10, 8, 256, 2048)


def resnet_train() -> float:
    model = _build(torchvision.models.resnet50)

    def loss() -> Any:
        height, width = (random.randrange(160, 448, 32) for _ in range(2))
        return model(_images(96, 3, height, width)).float().square().mean()

    return _train(model, 8, loss)


def wide_llama_train() -> float:
    config = hf.LlamaConfig(
        hidden_size=4096, intermediate_size=11008, num_hidden_layers=4, num_attention_heads=32
    )
    length = random.randrange(1024, 2049, 128)
    return _train_on_text(_build(lambda: hf.LlamaForCausalLM(config)), 4, 4, length, length)


def vit_train() -> float:
    model = _build(torchvision.models.vit_b_16)

    def loss() -> Any:
        return model(_images(random.randint(64, 192), 3, 224, 224)).float().square().mean()

    return _train(model, 6, loss)


def diffusion_sample() -> float:
    model = _build(unet.UNet).eval()
    total = 0.0
    with torch.no_grad():
        for _ in range(3):
            height, width = (random.randrange(64, 161, 8) for _ in range(2))
            latents = _images(random.randint(4, 16), unet.LATENT_CHANNELS, height, width)
            for _ in range(4):
                latents = latents - 0.25 * model(latents)
                steps.end()
            total += latents.float().mean().item()
    return total


def growing_cache() -> float:
    """Conversations of many turns, whose keys and values are copied to a longer tensor at each."""
    config = hf.LlamaConfig(
        hidden_size=2048, intermediate_size=5632, num_hidden_layers=8, num_attention_heads=16
    )
    model = _build(lambda: hf.LlamaModel(config)).eval()
    total = 0.0
    with torch.no_grad():
        for _ in range(2):
            batch = random.randint(8, 24)
            cache = None
            for _ in range(24):
                ids = _tokens(batch, random.randint(1, 320))
                output = model(input_ids=ids, past_key_values=cache, use_cache=True)
                cache = output.past_key_values
                steps.end()
            total += output.last_hidden_state.float().mean().item()
    return total


def bert_two_streams() -> float:
    config = hf.BertConfig(
        hidden_size=1024, intermediate_size=4096, num_hidden_layers=12, num_attention_heads=16
    )
    model = _build(lambda: hf.BertModel(config)).eval()
    streams = [torch.cuda.Stream() for _ in range(2)]
    torch.cuda.synchronize()
    sums = []
    with torch.no_grad():
        for batch in range(60):
            with torch.cuda.stream(streams[batch % 2]):
                ids = _tokens(random.randint(8, 512), random.randint(32, 512), 30000)
                sums.append(model(input_ids=ids).pooler_output.float().sum())
            # A shorter step would leave the streams no work to do side by side.
            if batch % 10 == 9:
                steps.end()
    torch.cuda.synchronize()
    return float(sum(each.item() for each in sums))


class _Offloader:
    """Keeps large saved activations in pinned memory, and copies them on a stream of its own."""

    def __init__(self) -> None:
        self.copies = torch.cuda.Stream()

    def save(self, tensor: Any) -> tuple[Any, bool]:
        if not tensor.is_cuda or tensor.nbytes < 512 * 1024:
            return tensor, False
        saved = torch.empty_like(tensor, device="cpu", pin_memory=True)
        self.copies.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.copies):
            saved.copy_(tensor, non_blocking=True)
        tensor.record_stream(self.copies)
        return saved, True

    def restore(self, packed: tuple[Any, bool]) -> Any:
        tensor, offloaded = packed
        if offloaded:
            with torch.cuda.stream(self.copies):
                tensor = tensor.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(self.copies)
            tensor.record_stream(torch.cuda.current_stream())
        return tensor


def llama_offload() -> float:
    config = hf.LlamaConfig(
        hidden_size=1536, intermediate_size=4096, num_hidden_layers=6, num_attention_heads=12
    )
    model = _build(lambda: hf.LlamaForCausalLM(config))
    offloader = _Offloader()
    total = 0.0
    for _ in range(6):
        ids = _tokens(4, random.randint(256, 2048))
        with torch.autograd.graph.saved_tensors_hooks(offloader.save, offloader.restore):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        model.zero_grad()
        total += loss.item()
        steps.end()
    return total
