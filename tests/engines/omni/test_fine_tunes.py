"""What training leaves is served as transformers and PEFT would run it, or else refused."""

import json
import shutil
from contextlib import closing
from copy import deepcopy

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import (
    Qwen2_5OmniConfig,
    Qwen2_5OmniForConditionalGeneration,
    Qwen2_5OmniProcessor,
)

import omni_demo
from omni_demo.conversation import Text
from omni_demo.engines.choosing import profile_for
from omni_demo.engines.loading import load_engine
from omni_demo.engines.omni.families import open_checkpoint
from omni_demo.engines.omni.prompt import writes_as_we_do
from omni_demo.engines.omni.qwen2_5.layout import Qwen25Prompter
from omni_demo.errors import EngineError
from omni_demo.measure import omni_inputs
from omni_demo.measure.check.parity import omni_parity
from omni_demo.profiles import load_profile
from tests.engines.hub import files_of, local_hub
from tests.engines.omni.answers import MAX_TOKENS, answer, changed, reference_for, running
from tests.engines.omni.inputs import asking, picture, sound
from tests.engines.omni.published import PUBLISHED, write_published
from tests.shared import needs_shared
from tests.tiny.awq import write_awq
from tests.tiny.tuned import DECODER, load_base, train, with_adapter

QUESTION = asking(picture(), sound(seconds=1))
LORA = {"r": 4, "lora_alpha": 16, "target_modules": DECODER}
ADAPTER = "adapter_model.safetensors"
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def base(tiny_folder):
    return tiny_folder / "omni"


@pytest.fixture(scope="module")
def stock(base):
    return load_base(base)


@pytest.fixture(scope="module")
def processor(base):
    return Qwen2_5OmniProcessor.from_pretrained(base)


@pytest.fixture(scope="module")
def generate(processor, profile):
    """The thinker's own `generate`, which shares nothing with the engine or its reference."""
    seen, heard = QUESTION.turns[0].media
    inputs = processor(
        text=omni_inputs.chat_text(processor, QUESTION),
        images=[seen.pixels.copy()],
        audio=[heard.samples.copy()],
        images_kwargs={
            "size": {"shortest_edge": 3136, "longest_edge": profile.media.picture_pixels}
        },
        return_tensors="pt",
    )

    def tokens(thinker):
        written = thinker.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        return written[0, -MAX_TOKENS:].tolist()

    return tokens


def save_adapter(model, folder, config, **options):
    adapted = with_adapter(model, config)
    adapted.save_pretrained(folder, **{"save_embedding_layers": False} | options)
    return adapted


def whole(model, folder, base):
    train(model.thinker.model.layers)
    model.save_pretrained(folder)
    return model.thinker


def thinker_alone(model, folder, base):
    train(model.thinker.model.layers)
    model.thinker.save_pretrained(folder, max_shard_size="400KB")
    return model.thinker


def lora(model, folder, base):
    save_adapter(model.thinker, folder, peft.LoraConfig(**LORA))
    return model.thinker  # which holds the adapter, unmerged


def lora_beside_the_base(model, folder, base):
    shutil.copytree(base, folder)
    save_adapter(model, folder, peft.LoraConfig(**LORA))  # as ms-swift does, on the whole model
    return model.thinker


@pytest.fixture(scope="module")
def saved(stock, base, generate, tmp_path_factory):
    """Each way's folder, and the tokens that transformers and PEFT give."""
    made = {}

    def save(way):
        if way not in made:
            folder = tmp_path_factory.mktemp("saved") / "mine"
            made[way] = folder, generate(way(deepcopy(stock), folder, base))
        return made[way]

    return save


@pytest.fixture
def own_lora(saved, tmp_path):
    return shutil.copytree(saved(lora)[0], tmp_path / "mine")


@pytest.fixture
def tuned(profile, base):
    return lambda folder, **more: changed(
        profile, **{"model": str(folder), "base": str(base)} | more
    )


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_bytes()) | changes))


def edit_tensors(file, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    change(tensors)
    save_file(tensors, file)


def assert_same_weights(profile, model):
    ours, theirs = open_checkpoint(profile).download().weights(), model.state_dict()
    torch.testing.assert_close({name: ours[name] for name in theirs}, dict(theirs))


@pytest.mark.parametrize(
    ("way", "host"),
    [
        (lora, "torch"),
        *(pytest.param(way, "torch", marks=slow) for way in (whole, thinker_alone)),
        pytest.param(lora_beside_the_base, "torch", marks=slow),
        *(pytest.param(way, "vllm", marks=slow) for way in (whole, thinker_alone, lora)),
        pytest.param(lora_beside_the_base, "vllm", marks=slow),
    ],
)
async def test_a_fine_tune_gives_the_tokens_of_transformers_and_peft(
    way, host, saved, stock, generate, tiny_folder
):
    pytest.importorskip(host)
    folder, wanted = saved(way)
    profile, _ = profile_for(str(folder), host=host, base=str(tiny_folder / "omni.yaml"))
    with running(profile) if host == "vllm" else closing(load_engine(profile)) as engine:
        got = await answer(engine, QUESTION)
    assert list(got.trace("thinker").tokens) == wanted != generate(stock.thinker)
    assert got.samples.std() > 0.01


@slow
async def test_check_compares_with_the_fine_tune_and_not_its_base(saved, tuned, profile):
    ours = tuned(saved(lora_beside_the_base)[0], host="torch")
    with closing(load_engine(ours)) as engine:
        got = await answer(engine, QUESTION)

    def failed(reference):
        rows = omni_parity(reference_for(reference, frugal=True), got, ours, "Chelsie")
        return {row.name for row in rows if row.status == "fail"}

    assert not failed(ours)
    assert failed(profile) >= {"parity thinker", "parity talker"}


@slow
async def test_an_adapter_is_merged_before_fp8_rounds_it(saved, tuned, profile):
    pytest.importorskip("vllm")
    ours = tuned(saved(lora)[0], dtype="bfloat16", quantization="fp8", text_only=True)
    with running(ours) as engine:
        got = await answer(engine, QUESTION)
        kinds = {weight.dtype for weight in engine.pipeline.thinker.host.model.parameters()}
    assert torch.float8_e4m3fn in kinds
    [of_ours], [of_base] = (
        omni_parity(reference_for(one, frugal=True), got, ours, None)
        for one in (ours, changed(profile, text_only=True))
    )
    assert (of_ours.status, of_base.status) == ("pass", "fail")


@slow
def test_a_lora_folder_needs_nothing_else_and_the_log_says_what_came_from_where(
    own_lora, base, caplog, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("omni_demo.hosts.machine.find_spec", lambda name: None)  # the torch host
    edit(own_lora / "adapter_config.json", base_model_name_or_path=str(base))
    with omni_demo.load(own_lora) as model:
        events = list(model.chat(speak=False, max_tokens=3).ask("Hello"))
    assert any(isinstance(event, Text) for event in events)
    assert f"From {own_lora}: an adapter, merged" in caplog.text
    assert (
        f"From {base}, a base because {own_lora} records it: the thinker; the tokenizer; "
        "the processor; the talker; code2wav; the voices."
    ) in caplog.text


SWIFT = r"^(thinker\.model.*\.(q_proj|down_proj)|thinker\.audio_tower.*\.(fc1|proj))$"
TOWERS = ["attn.q", "attn.proj", "patch_embed.proj", "merger.mlp.0", "conv1", "out_proj"]
ADAPTERS = {
    "ms-swift's pattern": peft.LoraConfig(target_modules=SWIFT, task_type="CAUSAL_LM"),
    "the talker and code2wav too": peft.LoraConfig(target_modules=["v_proj", "to_q"]),
    "the encoders": peft.LoraConfig(target_modules=TOWERS),
    "rsLoRA": peft.LoraConfig(**LORA, use_rslora=True),
    "DoRA": peft.LoraConfig(**LORA, use_dora=True),
    "ranks and alphas by layer": peft.LoraConfig(
        **LORA, rank_pattern={"0.mlp.up_proj": 2}, alpha_pattern={r"^thinker.*\.q_proj": 3}
    ),
    "one layer": peft.LoraConfig(target_modules=["up_proj"], layers_to_transform=[1]),
    "modules to save": peft.LoraConfig(**LORA, modules_to_save=["lm_head", "merger", "norm"]),
    "embeddings and head": peft.LoraConfig(target_modules=["embed_tokens", "lm_head"]),
    "biases": peft.LoraConfig(target_modules=["q_proj"], bias="all", lora_bias=True),
    "PiSSA": peft.LoraConfig(**LORA, init_lora_weights="pissa"),
    "OLoRA": peft.LoraConfig(**LORA, init_lora_weights="olora"),
    "OFT": peft.OFTConfig(target_modules=DECODER, oft_block_size=8),
    "LoHa": peft.LoHaConfig(target_modules=DECODER),
    "LoKr": peft.LoKrConfig(target_modules=DECODER),
    "IA3": peft.IA3Config(
        target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"]
    ),
}


@slow
@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_is_merged_as_peft_merges_it(kind, stock, tuned, tmp_path):
    model = deepcopy(stock)
    model.prepare_inputs_for_generation = model.thinker.prepare_inputs_for_generation
    merged = save_adapter(model, tmp_path, deepcopy(ADAPTERS[kind])).merge_and_unload()
    assert_same_weights(tuned(tmp_path), merged)
    with pytest.raises(AssertionError):
        assert_same_weights(tuned(tmp_path), stock)


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {},
        {"target_modules": ["embed_tokens", "lm_head"]},
    ],
)
def test_added_tokens_keep_their_rows_and_are_typed_and_shown(
    options, stock, processor, tuned, tmp_path
):
    model, tokenizer = deepcopy(stock), deepcopy(processor.tokenizer)
    tokenizer.add_tokens([f"<{number}>" for number in range(60)], special_tokens=True)
    tokenizer.save_pretrained(tmp_path)
    model.thinker.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    config = peft.LoraConfig(**LORA | options)
    save_adapter(model.thinker, tmp_path, config, save_embedding_layers=True).merge_and_unload()
    assert_same_weights(tuned(tmp_path), model)
    ours = Qwen25Prompter(open_checkpoint(tuned(tmp_path)).processor, tuned(tmp_path)).tokenizer
    assert (ours.encode("<59>").ids, ours.decode([325])) == ([325], "<59>")
    assert len(ours.encode("<|im_end|>").ids) > 1


@slow
def test_ms_swifts_run_gives_its_last_step_with_its_encoders(stock, base, profile, tmp_path):
    model, run = deepcopy(stock), tmp_path / "v0-20260101-120000"
    adapted = save_adapter(model, run / "checkpoint-90", peft.LoraConfig(**LORA))
    train(adapted).save_pretrained(last := run / "checkpoint-100", safe_serialization=False)
    train(model.thinker.visual.requires_grad_())
    towers = {name: one for name, one in adapted.state_dict().items() if ".visual." in name}
    save_file(towers, last / "vit.safetensors")
    save_file({"v_head.bias": torch.zeros(1)}, last / "value_head.safetensors")
    edit(last / "adapter_config.json", base_model_name_or_path="/root/.cache/modelscope/hub/a/b")
    (last / "args.json").write_text(json.dumps({"model": str(base), "system": "Be a pirate."}))
    ours = changed(profile, model=str(tmp_path))
    assert_same_weights(ours, adapted.merge_and_unload())
    told = " ".join(open_checkpoint(ours).sources.account())
    assert all(words in told for words in (f"From {last}:", "value_head", "as the persona"))


@slow
def test_an_adapter_on_a_tuned_thinker_in_a_bin_file_takes_from_both_bases(
    stock, base, processor, profile, tmp_path
):
    model, first = deepcopy(stock), tmp_path / "first"
    thinker = train(model.thinker)
    thinker.config.save_pretrained(first)
    processor.save_pretrained(first)
    torch.save(thinker.state_dict(), first / "pytorch_model.bin")
    alone = open_checkpoint(changed(profile, model=str(first), text_only=True))
    assert len(alone.sources.chain) == 1

    (first / "README.md").write_text(f"---\nbase_model: {base}\n---\n")
    save_adapter(thinker, tmp_path / "second", peft.LoraConfig(**LORA)).merge_and_unload()
    assert_same_weights(changed(profile, model=str(tmp_path / "second"), base=str(first)), model)


@slow
def test_a_head_that_was_tied_is_the_embedding(saved, tuned, tmp_path):
    folder = shutil.copytree(saved(whole)[0], tmp_path / "tied")
    thinker = json.loads((folder / "config.json").read_bytes())["thinker_config"]
    edit(folder / "config.json", thinker_config=thinker | {"tie_word_embeddings": True})
    edit_tensors(folder / "model.safetensors", lambda all: all.pop("thinker.lm_head.weight"))
    weights = open_checkpoint(tuned(folder)).weights("thinker.")
    assert torch.equal(weights["lm_head.weight"], weights["model.embed_tokens.weight"])


A = "base_model.model.model.layers.0.mlp.up_proj.lora_A.weight"


class Runs:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return open, (str(self.file), "w")


def with_code(folder):
    (folder / ADAPTER).unlink()
    torch.save({A: Runs(folder / "ran")}, folder / "adapter_model.bin")


def tensors(change):
    return lambda folder: edit_tensors(folder / ADAPTER, change)


def options(**changes):
    return lambda folder: edit(folder / "adapter_config.json", **changes)


def file(name, text):
    return lambda folder: (folder / name).write_text(text)


FAULTS = {
    "layers.7.mlp.up_proj.lora_A.weight matches no weight": tensors(
        lambda all: all.update({A.replace("0", "7"): all[A] + 1})
    ),
    "score.weight matches no weight": tensors(lambda all: all.update({"score.weight": all[A] + 1})),
    r"has shape \(4, 64\), and the base calls for \(4, 128\)": tensors(
        lambda all: all.update({A: torch.ones(4, 64)})
    ),
    "lacks thinker.model.layers.0.mlp.up_proj.lora_A": tensors(lambda all: all.pop(A)),
    "holds NaN": tensors(lambda all: all[A].fill_(torch.nan)),
    "no tensors": tensors(dict.clear),
    "its adapter for thinker.model.layers.0": options(target_modules=["lm_head"]),
    "of type PREFIX_TUNING": options(peft_type="PREFIX_TUNING"),
    "uses alora_invocation_tokens": options(alora_invocation_tokens=[1]),
    "started with pissa_niter_16.*pissa_converted": options(init_lora_weights="pissa_niter_16"),
    "no adapter_model.safetensors": lambda folder: (folder / ADAPTER).unlink(),
    "no adapter_config.json": lambda folder: (folder / "adapter_config.json").unlink(),
    "adapter_model.safetensors cannot be read": file(ADAPTER, "version https://git-lfs"),
    "adapter_config.json cannot be read": file("adapter_config.json", "{"),
    "adapter_model.bin cannot be read": with_code,
    "of type llama": file("config.json", '{"model_type": "llama"}'),
    "with gptq": file("config.json", '{"quantization_config": {"quant_method": "gptq"}}'),
    "its chat template lays": file("chat_template.jinja", "{{ messages[-1].content }}"),
}


@slow
@pytest.mark.parametrize("cause", FAULTS)
def test_what_cannot_be_served_is_refused_in_one_line(cause, own_lora, tuned):
    FAULTS[cause](own_lora)
    with pytest.raises(EngineError, match=rf"^{own_lora} cannot be served: [^\n]*{cause}[^\n]*$"):
        dict(open_checkpoint(tuned(own_lora)).weights())
    assert not (own_lora / "ran").exists()


@slow
def test_an_adapter_is_refused_on_awq(own_lora, tuned, tmp_path):
    write_awq(tmp_path)
    with pytest.raises(EngineError, match="cannot be merged into the AWQ weights"):
        open_checkpoint(tuned(own_lora, base=str(tmp_path / "omni-awq")))


@slow
def test_an_embedding_cut_below_the_talkers_rows_can_only_write(stock, tuned, tmp_path):
    thinker = deepcopy(stock.thinker)
    thinker.resize_token_embeddings(266)
    thinker.save_pretrained(tmp_path)
    with pytest.raises(EngineError, match=r"cut to 266 rows.*--text-only"):
        open_checkpoint(tuned(tmp_path))
    assert (
        len(open_checkpoint(tuned(tmp_path, text_only=True)).weights()["thinker.lm_head.weight"])
        == 266
    )


@slow
@needs_shared
def test_a_lora_of_the_7bs_size_is_checked_with_no_shard_downloaded(hub, base, tmp_path):
    name = "qwen2.5-omni-7b"
    published = write_published(name, tmp_path)
    with torch.device("meta"):
        model = Qwen2_5OmniForConditionalGeneration(Qwen2_5OmniConfig.from_pretrained(published))
    shard = "model-00001-of-00001.safetensors"
    index = json.dumps({"weight_map": dict.fromkeys(model.state_dict(), shard)}).encode()
    files = {"model.safetensors.index.json": index, "spk_dict.pt": files_of(base)["spk_dict.pt"]}
    hub.push(load_profile(name).model, files_of(published) | files | {shard: b"large"})
    with torch.device("meta"):
        adapted = peft.get_peft_model(model.thinker, peft.LoraConfig(r=1, target_modules=DECODER))
    shapes = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    adapted.peft_config["default"].save_pretrained(mine := tmp_path / "mine")
    save_file({key: torch.zeros(like.shape) for key, like in shapes.items()}, mine / ADAPTER)

    checkpoint = open_checkpoint(profile_for(str(mine))[0])
    assert f"From {load_profile(name).model}, a base" in " ".join(checkpoint.sources.account())
    assert not large(hub)


@needs_shared
def test_qwens_template_and_one_for_plain_strings_are_taken(processor):
    published = (PUBLISHED / "chat_template.jinja").read_text()
    for_strings = (
        "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\n' + turn.content }}"
        "{{ '<|im_end|>\n' }}{% endfor %}{{ '<|im_start|>assistant\n' }}"
    )
    for template in (published, for_strings):
        assert writes_as_we_do(processor.tokenizer, template)
        assert not writes_as_we_do(processor.tokenizer, template.replace("assistant", "bot"))


@pytest.fixture
def hub(monkeypatch, tmp_path, stock, base):
    """The base's shards hold the thinker first, as the published ones do."""
    stock.save_pretrained(sharded := tmp_path / "sharded", max_shard_size="1MB")
    small = {name: one for name, one in files_of(base).items() if not name.startswith("model")}
    with local_hub(monkeypatch, tmp_path / "hf") as hub:
        hub.push("their/base", small | files_of(sharded))
        hub.shards = json.loads((sharded / "model.safetensors.index.json").read_bytes())[
            "weight_map"
        ]
        yield hub


def large(hub):
    return {file for file in hub.sent if file.endswith((".safetensors", ".bin", "optimizer.pt"))}


@slow
def test_only_the_files_in_use_are_downloaded(hub, stock, profile, tmp_path):
    model = deepcopy(stock)
    train(model.thinker).save_pretrained(tmp_path / "mine")
    step = files_of(tmp_path / "mine") | {"optimizer.pt": b"large", "training_args.bin": b"code"}
    step["args.json"] = b'{"model": "their/base"}'
    steps = {f"checkpoint-{n}/{name}": one for n in (5, 10) for name, one in step.items()}
    hub.push("me/mine", steps | {".gitattributes": b"*"})
    ours = changed(profile, model="me/mine")
    open_checkpoint(ours)
    assert not large(hub)

    assert_same_weights(ours, model)
    speech = {f"their/base/{file}" for name, file in hub.shards.items() if name[:2] != "th"}
    assert large(hub) == {"me/mine/checkpoint-10/model.safetensors", *speech}
    assert len(speech) < len(set(hub.shards.values()))


@slow
def test_a_new_push_is_served_and_a_revision_stays(hub, own_lora, tuned, monkeypatch):
    def head(**more):
        checkpoint = open_checkpoint(tuned("me/mine", **more)).download()
        return checkpoint.weights()["thinker.model.layers.0.mlp.up_proj.weight"]

    for revision in ("main", "v1"):
        hub.push("me/mine", files_of(own_lora), revision)
    first = head()
    edit_tensors(own_lora / ADAPTER, lambda all: all[A].neg_())
    hub.push("me/mine", files_of(own_lora))
    assert not torch.equal(second := head(), first)
    assert torch.equal(head(revision="v1"), first)
    with pytest.raises(EngineError, match="no such revision"):
        head(revision="v2")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert torch.equal(head(), second)


@slow
def test_an_adapter_of_another_base_is_refused_before_any_weights_come(hub, own_lora, tuned):
    edit_tensors(own_lora / ADAPTER, lambda all: all.update({A: torch.ones(4, 64)}))
    hub.push("me/mine", files_of(own_lora))
    with pytest.raises(EngineError, match="has shape"):
        load_engine(tuned("me/mine", base="their/base", host="torch"))
    assert not large(hub)
