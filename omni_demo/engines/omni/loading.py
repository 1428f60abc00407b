"""From a checkpoint to a pipeline, in two steps: loading the weights, and starting the stages."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

import torch

from omni_demo.engines.omni.checkpoint import Checkpoint
from omni_demo.engines.omni.families import CODE
from omni_demo.engines.omni.pipeline import HandOver, Pipeline
from omni_demo.engines.omni.prompt import Prompter
from omni_demo.engines.omni.sources import CODE2WAV
from omni_demo.engines.protocol import Progress
from omni_demo.errors import EngineError
from omni_demo.hosts.memory import Plan
from omni_demo.hosts.protocol import Host
from omni_demo.profiles.schema import OmniProfile


class Loaded:
    def __init__(
        self,
        checkpoint: Checkpoint,
        profile: OmniProfile,
        plan: Plan,
        device: torch.device | None,
        progress: Progress,
    ) -> None:
        """`device` is the torch host's. vLLM finds its own, and loads only as it starts."""
        self._checkpoint, self._profile, self._plan = checkpoint, profile, plan
        self._start_thinker: Callable[[], Host]
        self._start_talker: Callable[[], Host]
        self._code = CODE[family := checkpoint.sources.family]
        if device is None:
            model = self._code.model_for("vllm")
            self._start_thinker = partial(model.load_thinker, checkpoint, profile, plan)
            self._start_talker = partial(model.load_talker, checkpoint, profile, plan)
        else:
            model = self._code.model_for("torch")
            progress("Loading the weights", None)
            self._start_thinker = model.load_thinker(checkpoint, profile, device)
            if not profile.text_only:
                self._start_talker = model.load_talker(checkpoint, profile, device)
        # These stay on the CPU until the start, as code2wav computes with them while it loads.
        self._code2wav_weights = dict(checkpoint.weights(family.code2wav_prefix))

    def start(
        self, prompter: Prompter, progress: Progress, started: ExitStack, hand_over: HandOver
    ) -> Pipeline:
        """On the thread that will step the pipeline. Stacks up what to close."""
        checkpoint, profile, plan, code = self._checkpoint, self._profile, self._plan, self._code
        progress("Starting the thinker", None)
        thinker_host = started.enter_context(closing(self._start_thinker()))
        del self._start_thinker  # the weights are now the host's, and go when it closes
        pipeline = Pipeline(code.thinker(thinker_host, prompter, profile.thinker))
        if not profile.text_only:
            progress("Starting the talker", None)
            host = started.enter_context(closing(self._start_talker()))
            del self._start_talker
            talker = code.talker(host, checkpoint, profile, plan, thinker_host.embed)
            started.callback(talker.close)
            progress("Starting code2wav", None)
            weights = self._code2wav_weights
            try:
                code2wav = code.code2wav(checkpoint, weights, profile, plan, host.device)
            except ValueError as error:
                raise EngineError(f"{checkpoint.sources.of[CODE2WAV]}: {error}") from error
            weights.clear()  # it has its own now
            pipeline.add_speech(talker, started.enter_context(closing(code2wav)), hand_over)
        return pipeline
