"""Do the parity bounds suit a deep, trained model? `python -m tests.measure.check.real_weights`

SmolVLM2-500M stands in for the thinker: its own float32 against each precision, and one fault.
"""

from functools import partial

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from omni_demo.measure.check.parity import ASSETS, REPLY_TOKENS
from omni_demo.profiles import load_profile
from tests.measure.check.fp8 import linear_in_fp8


@torch.no_grad()
def main():
    source = load_profile("cpu-large").writer
    processor = AutoProcessor.from_pretrained(source, do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(source, dtype=torch.bfloat16)
    content = [{"type": "image"}, {"type": "text", "text": "Describe the picture at length."}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    given = processor(text=text, images=[Image.open(ASSETS / "sign.jpg")], return_tensors="pt")
    torch.manual_seed(0)
    length = {"min_new_tokens": REPLY_TOKENS, "max_new_tokens": REPLY_TOKENS}
    ids = model.generate(**given, do_sample=True, temperature=0.7, **length)

    def forced(shift=0):
        positions = torch.arange(ids.shape[1])
        positions[-REPLY_TOKENS:] += shift
        pixels = given.pixel_values.to(model.dtype)
        out = model(
            ids, pixel_values=pixels, position_ids=positions[None], output_hidden_states=True
        )
        logprobs = out.logits[0, -REPLY_TOKENS - 1 : -1].float().log_softmax(-1)
        return logprobs.gather(1, ids[:, -REPLY_TOKENS:].T), out.hidden_states[-1][0].float()

    results = {"bfloat16": forced()}
    model.float()
    exact_logprobs, exact_rows = forced()
    results["positions off by one"] = forced(shift=1)
    for layer in model.model.text_model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.forward = partial(linear_in_fp8, weight=layer.weight, bias=layer.bias)
    results["fp8"] = forced()
    for name, (logprobs, rows) in results.items():
        errors = (rows - exact_rows).norm(dim=1) / exact_rows.norm(dim=1)
        prompt, is_media = errors[:-REPLY_TOKENS], given.input_ids[0] == model.config.image_token_id
        print(
            f"{name}: log-probabilities {(logprobs - exact_logprobs).abs().mean():.2g} "
            f"(largest {(logprobs - exact_logprobs).abs().max():.2g}), "
            f"prompt rows {prompt[~is_media].mean():.2g}, "
            f"media rows {prompt[is_media].median():.2g}, "
            f"reply rows {errors[-REPLY_TOKENS:].mean():.2g}"
        )


if __name__ == "__main__":
    main()
