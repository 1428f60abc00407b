"""From a checkpoint to a pipeline, in two steps: loading the weights, and starting the stages."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

import torch

from omni_demo.engines.omni.checkpoint import Checkpoint
from omni_demo.engines.omni.code2wav import Code2WavStage
from omni_demo.engines.omni.pipeline import HandOver, Pipeline
from omni_demo.engines.omni.prompt import Prompter
from omni_demo.engines.omni.talker import Talker
from omni_demo.engines.omni.thinker import Thinker
from omni_demo.engines.protocol import Progress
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
        if device is None:
            from omni_demo.engines.omni import vllm_model  # the one import that needs vLLM

            self._start_thinker = partial(vllm_model.load_thinker, checkpoint, profile, plan)
            self._start_talker = partial(vllm_model.load_talker, checkpoint, profile, plan)
        else:
            from omni_demo.engines.omni.qwen2_5 import torch_model

            progress("Loading the weights", None)
            self._start_thinker = torch_model.load_thinker(checkpoint, profile, device)
            if not profile.text_only:
                self._start_talker = torch_model.load_talker(checkpoint, profile, device)
        # These stay on the CPU until the start, as code2wav computes with them while it loads.
        self._code2wav_weights = dict(checkpoint.weights("token2wav."))

    def start(
        self, prompter: Prompter, progress: Progress, started: ExitStack, hand_over: HandOver
    ) -> Pipeline:
        """On the thread that will step the pipeline. Stacks up what to close."""
        checkpoint, profile = self._checkpoint, self._profile
        progress("Starting the thinker", None)
        thinker_host = started.enter_context(closing(self._start_thinker()))
        del self._start_thinker  # the weights are now the host's, and go when it closes
        pipeline = Pipeline(Thinker(thinker_host, prompter, profile.thinker))
        if not profile.text_only:
            progress("Starting the talker", None)
            host = started.enter_context(closing(self._start_talker()))
            del self._start_talker
            talker = Talker(host, checkpoint, profile.talker, thinker_host.embed)
            progress("Starting code2wav", None)
            weights = self._code2wav_weights
            code2wav = Code2WavStage(checkpoint, weights, profile, self._plan, host.device)
            weights.clear()  # it has its own now
            pipeline.add_speech(talker, started.enter_context(closing(code2wav)), hand_over)
        return pipeline
