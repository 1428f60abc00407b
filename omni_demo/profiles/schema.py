"""The keys of a profile: those that all have, and then each engine's."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    HttpUrl,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from omni_demo.conversation import Settings
from omni_demo.media.limits import Budget, Limits, SelectiveBudget
from omni_demo.yaml_files import Section

Skill = Literal["pictures", "video", "speech", "sounds", "translation", "reasoning"]
HostName = Literal["vllm", "torch"]


def _beside_the_profile(source: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder", Path()) / Path(source).expanduser()
    return str(folder.resolve()) if folder.is_dir() else source


# A hub name, or a folder. A relative folder is found beside the profile.
ModelSource = Annotated[str, AfterValidator(_beside_the_profile)]


class CommonProfile(Section):
    format: Literal[1, "1"]
    title: str  # shown on the page: names the models that answer
    licence: str = ""  # shown beside the title, where it limits how the models may be used
    text_only: bool = False  # loads nothing that speaks
    skills: frozenset[Skill]
    max_tokens: PositiveInt  # the default length of an answer
    temperature: float = Field(ge=0, le=2)
    media: Budget
    limits: Limits = Limits()

    @property
    def sees(self) -> bool:
        """False for a model that takes sound and text alone."""
        return True

    def max_tokens_for(self, settings: Settings) -> int:
        return settings.max_tokens or self.max_tokens

    def temperature_for(self, settings: Settings) -> float:
        return self.temperature if settings.temperature is None else settings.temperature


class KokoroVoices(Section):
    model: ModelSource
    files: dict[str, str] = Field(min_length=1)  # each voice's name on the page, and its file
    files_from: ModelSource | None = None  # where those are, if not within `model`


class Voices(Section):
    model: ModelSource
    # Each voice's name on the page, and its Piper file within `model`.
    files: dict[str, str] = Field(min_length=1)
    kokoro: KokoroVoices | None = None
    default: str | None = None  # if not named, Kokoro's first where it keeps up, or else Piper's

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if self.kokoro and (both := self.files.keys() & self.kokoro.files.keys()):
            raise ValueError(f"two voices are called {min(both)}")
        return self


class CascadeProfile(CommonProfile):
    engine: Literal["cascade"]
    media: SelectiveBudget
    listener: ModelSource  # a Whisper checkpoint, as transformers saves it
    writer: ModelSource  # a vision-language checkpoint with a chat template, likewise
    language_model: ModelSource | None = None  # answers what needs no sight. By default, `writer`
    router: ModelSource | None = None  # a sentence encoder in ONNX, which judges what is asked
    voices: Voices
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"  # for the listener and the writers
    instruction: str = ""  # for each answer, unless the user sets a persona
    context_tokens: PositiveInt = 8192
    answers_at_once: PositiveInt = 3
    cache_bytes: PositiveInt = 700_000_000  # for the keys and values of recent conversations
    threads: PositiveInt | None = None  # by default, one for each physical core, up to 8


class Stage(Section):
    """One language model, on its host."""

    # Keys and values kept for all answers together. By default, what the GPU has room for.
    cache_tokens: PositiveInt | None = None
    step_tokens: PositiveInt = 1024  # the most prefill work in one step
    vllm: dict[str, Any] = Field(default_factory=dict)  # passed to vLLM's EngineArgs


class HostedProfile(CommonProfile):
    """The keys of every profile whose model runs on one of our hosts."""

    model: ModelSource
    host: HostName | None = None  # by default, vLLM where it can run
    dtype: Literal["bfloat16", "float32"] = "bfloat16"
    gpu_gigabytes: PositiveFloat | None = None  # free memory needed; None also runs on a CPU
    text_only_gigabytes: PositiveFloat | None = None  # the same, where `text_only` saves some
    context_tokens: PositiveInt = 32_768
    answers_at_once: PositiveInt = 16  # at most: a small GPU gets fewer

    @property
    def least_gigabytes(self) -> float | None:
        return (self.text_only and self.text_only_gigabytes) or self.gpu_gigabytes

    @property
    def cache_tokens(self) -> int | None:
        """The largest cache that a stage sets by hand."""
        stages = (value for _, value in self if isinstance(value, Stage))
        return max((stage.cache_tokens or 0 for stage in stages), default=0) or None


class ThinkerStage(Stage):
    # Qwen decodes this model greedily. For a raised temperature, these are its text models' cuts.
    top_k: PositiveInt = 20
    top_p: float = Field(default=0.8, gt=0, le=1)
    repetition_penalty: PositiveFloat = 1


class TalkerStage(Stage):
    temperature: float = Field(default=0.9, ge=0, le=2)
    top_k: PositiveInt = 40
    top_p: float = Field(default=0.8, gt=0, le=1)
    repetition_penalty: PositiveFloat = 1.05
    # The bound on speech. Ordinary speech takes about 15 codes a token; numbers take more.
    codes_per_token: PositiveInt = 30
    spare_codes: NonNegativeInt = 100

    def max_codes(self, reply_tokens: int) -> int:
        return self.spare_codes + self.codes_per_token * reply_tokens


class Code2WavOptions(Section):
    dtype: Literal["float32", "bfloat16"] = "float32"  # of the DiT. Its publishers ask for float32
    solver: Literal["rk4", "midpoint", "euler"] = "rk4"
    steps: PositiveInt = 9
    max_batch: PositiveInt = 8

    def batch(self, answers_at_once: int) -> int:
        """Each row holds memory in every graph, and answers seldom all need a chunk at once."""
        return max(1, min(self.max_batch, answers_at_once // 2))


class OmniProfile(HostedProfile):
    engine: Literal["omni"]
    revision: str | None = Field(None, min_length=1)  # of `model`: a branch, a tag or a commit
    base: ModelSource | None = Field(None, min_length=1)  # gives what `model` lacks
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"  # of the torch host. "auto" is never mps
    # Of the thinker's language model, as it loads. An AWQ checkpoint is known by its own files.
    quantization: Literal["fp8"] | None = None
    transcriber: ModelSource = "openai/whisper-base"  # also for sound that cannot fit the context
    spoken_languages: tuple[str, ...] = ()  # ISO 639 codes; an answer in another gets a notice
    thinker: ThinkerStage = ThinkerStage()
    talker: TalkerStage = TalkerStage()
    code2wav: Code2WavOptions = Code2WavOptions()

    @field_validator("revision")
    @classmethod
    def _of_a_hub_name(cls, revision: str | None, info: ValidationInfo) -> str | None:
        model = info.data.get("model", "")
        if revision and ("@" in model or Path(model).is_absolute()):
            raise ValueError("only for a `model` on the hub. For the base's, write NAME@REVISION")
        return revision

    @property
    def model_at_revision(self) -> str:
        return f"{self.model}@{self.revision}" if self.revision else self.model


class GraniteProfile(HostedProfile):
    engine: Literal["granite"]
    voices: Voices
    context_tokens: int = Field(32_768, ge=1024)  # at the least, a passage and its transcript
    decoder: Stage = Stage()

    @property
    def sees(self) -> bool:
        return False


class RemoteProfile(CommonProfile):
    engine: Literal["remote"]
    url: HttpUrl  # the server's address, with or without /v1
    model: str | None = None  # by default, the first that the server lists
    api_key_variable: str | None = Field(None, min_length=1)  # a profile holds no secret
    connect_seconds: PositiveFloat = 10
    silence_seconds: PositiveFloat = 120  # the longest wait for an answer's next piece
    answers_at_once: PositiveInt = 16
    voices: Voices | None = None  # these speak here
    transcriber: ModelSource = "openai/whisper-base"  # and this makes transcripts here

    @field_validator("url")
    @classmethod
    def _base(cls, url: HttpUrl) -> HttpUrl:
        """People paste the page's address, the base URL, or the whole endpoint."""
        if url.query or url.fragment:
            raise ValueError("leave out everything from the ? or the #")
        root = str(url).rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        return HttpUrl(f"{root}/v1/")

    @property
    def sees(self) -> bool:
        return bool(self.skills & {"pictures", "video"})
