"""The Settings panel: Gradio's fields, and the Settings that their values stand for."""

from typing import Any

import gradio as gr
from pydantic import BaseModel, FiniteFloat

from omni_demo.conversation import Settings
from omni_demo.profiles import Profile
from omni_demo.site_file import MAX_PERSONA_CHARACTERS
from omni_demo.web.site import Site

MAX_TOKENS = 4096


def settings_fields(profile: Profile, persona: str) -> dict[str, Any]:
    """static/settings.js takes the voice to be the first."""
    speaks, films = not profile.text_only, "video" in profile.skills
    return {
        "voice": gr.Radio([], label="Voice", elem_id="voice", visible=speaks),  # known later
        "speak": gr.Checkbox(True, label="Speak the answers", visible=speaks),
        "hear_videos": gr.Checkbox(True, label="Hear the sound in videos", visible=films),
        "persona": gr.Textbox(
            persona,
            label="Persona",
            placeholder="You are a cheerful museum guide.",
            lines=2,
            max_length=MAX_PERSONA_CHARACTERS,
        ),
        "temperature": gr.Slider(0, 2, profile.temperature, step=0.05, label="Temperature"),
        "max_tokens": gr.Slider(
            1, MAX_TOKENS, _default_length(profile), step=1, label="Longest answer, in tokens"
        ),
    }


class Choices(BaseModel):
    """The fields' values. A slider's number box can hold anything while it is being typed in."""

    voice: str | None = None
    speak: bool | None = None
    hear_videos: bool | None = None
    persona: str | None = None
    temperature: FiniteFloat | None = None
    max_tokens: FiniteFloat | None = None

    def settings(self, site: Site) -> Settings:
        """What is as the page offered it was not chosen, and stays None."""
        temperature = None if self.temperature is None else min(max(self.temperature, 0), 2)
        length = None if self.max_tokens is None else min(max(int(self.max_tokens), 1), MAX_TOKENS)
        default = next(iter(site.voices), site.branding.voice)  # the engine may still be loading
        voice = self.voice if self.voice in site.voices else default
        return Settings(
            voice=None if voice in site.engines.status.voices[:1] else voice,
            speak=self.speak is not False,
            hear_videos=self.hear_videos is not False,
            persona=(self.persona or "")[:MAX_PERSONA_CHARACTERS],
            temperature=None if temperature == site.profile.temperature else temperature,
            max_tokens=None if length == _default_length(site.profile) else length,
        )


def _default_length(profile: Profile) -> int:
    return min(profile.max_tokens, MAX_TOKENS)
