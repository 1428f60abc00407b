"""The Engine protocol over many replicas: choose one, and pass its events on."""

import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing
from functools import partial

from omni_demo.conversation import Conversation, Event, Settings, Text, Turn
from omni_demo.engines.cluster.routing import Router
from omni_demo.engines.cluster.runtime import connected
from omni_demo.engines.loading import load_engine
from omni_demo.engines.protocol import Abilities, Engine, Progress
from omni_demo.errors import BusyError, EngineError, InputError
from omni_demo.profiles import Profile, RemoteProfile


class ClusterEngine:
    def __init__(
        self,
        profile: Profile,
        progress: Progress,
        replicas: int,
        address: str | None = None,
        load: Callable[[Profile, Progress], Engine] = load_engine,
    ) -> None:
        if isinstance(profile, RemoteProfile):
            raise InputError("A remote profile runs no model here: give --replicas to its server.")
        answers_at_once = profile.answers_at_once
        self._busy: Counter[int] = Counter()
        with ExitStack() as stack:
            progress("Joining Ray" if address else "Starting Ray", None)
            stack.enter_context(connected(address))
            from omni_demo.engines.cluster.deployment import deployed, placed  # imports Ray

            profile, gpus_each = placed(profile, replicas)
            self._clients = stack.enter_context(
                deployed(partial(load, profile), replicas, gpus_each)
            )
            self.abilities = self._wait_until_loaded(progress)
            self._stack = stack.pop_all()
        plan = self.abilities.plan
        self._router = Router(plan.answers_at_once if plan else answers_at_once)

    @property
    def failure(self) -> BaseException | None:
        """A dead replica is replaced, so all is lost only when none can load."""
        errors = [client.load_error for client in self._clients]
        return EngineError(errors[0]) if all(errors) else None

    async def prepare(self, conversation: Conversation, settings: Settings | None = None) -> None:
        async for _ in self._run(conversation, settings, draft=True):
            pass

    def answer(self, conversation: Conversation, settings: Settings) -> AsyncGenerator[Event, None]:
        return self._run(conversation, settings, draft=False)

    def close(self) -> None:
        self._stack.close()

    async def _run(
        self, conversation: Conversation, settings: Settings | None, draft: bool
    ) -> AsyncGenerator[Event, None]:
        ready = [
            number for number, client in enumerate(self._clients) if client.state.phase == "ready"
        ]
        if not ready:
            raise BusyError("The model is restarting. Try again in a moment.")
        chosen = self._router.choose(conversation, {n: self._busy[n] for n in ready}, draft)
        reply: list[str] = []
        self._busy[chosen] += 1
        try:
            async with aclosing(self._clients[chosen].run(conversation, settings, draft)) as events:
                async for event in events:
                    if isinstance(event, Text):
                        reply.append(event.text)
                    yield event
        finally:
            self._busy[chosen] -= 1
            if reply:  # it tells apart conversations that opened alike
                self._router.remember(conversation.then(Turn.reply("".join(reply))), chosen)

    def _wait_until_loaded(self, progress: Progress) -> Abilities:
        """Reports the progress of the first replica that is still loading."""
        while True:
            for client in self._clients:
                if client.load_error:
                    raise EngineError(client.load_error)
            states = [client.state for client in self._clients]
            loaded = [state.abilities for state in states if state.abilities]
            if len(loaded) == len(states):
                return loaded[0]
            if loading := [state for state in states if state.phase == "loading"]:
                progress(loading[0].text, loading[0].share)
            time.sleep(0.1)
