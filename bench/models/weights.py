"""A PyTorch program that knows nothing of Moorage. It gives the seconds in which 8 GB of weights
are loaded and moved. A first run saves them in the folder that it is given."""

import json
import sys
from pathlib import Path

import safetensors.torch
import torch
import transformers as hf
from serve import empty_caches, timed


def save(folder: Path) -> None:
    config = hf.LlamaConfig(hidden_size=4096, intermediate_size=11008, num_hidden_layers=19)
    with torch.device("cuda"):
        model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)


def main() -> None:
    folder = Path(sys.argv[1])
    if not any(folder.iterdir()):
        save(folder)
        empty_caches()
    shards = list(folder.glob("*.safetensors"))
    figures = {
        "load_file": timed(lambda: [safetensors.torch.load_file(each, "cuda") for each in shards])
    }
    empty_caches()
    load = hf.LlamaForCausalLM.from_pretrained
    models = []
    moved: list[torch.Tensor] = []
    figures["from_pretrained"] = timed(lambda: models.append(load(folder, device_map="cuda")))
    tensors = list(models[0].state_dict().values())
    figures["cpu"] = timed(lambda: moved.extend(each.cpu() for each in tensors))
    tensors.clear()
    figures["model_cpu"] = timed(models[0].cpu)
    empty_caches()
    figures["cuda"] = timed(lambda: [each.cuda() for each in moved])
    empty_caches()
    figures["model_cuda"] = timed(models[0].cuda)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
