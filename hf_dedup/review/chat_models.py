"""Get a reply from a language model: a local `transformers` model, or an OpenAI-compatible endpoint."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import msgspec

from hf_dedup.errors import DedupError
from hf_dedup.text.printable import make_excerpt

API_KEY_VARIABLE = "OPENAI_API_KEY"
MAX_RETRIES = 5  # the client backs off exponentially from 0.5 s, or waits as long as Retry-After says
# There is no token limit, because a reasoning model may use thousands of tokens before its reply.
SAMPLING_OPTIONS: dict[str, Any] = {"temperature": 0}
MAX_NEW_TOKENS = 60  # of a local model's reply


class RequestError(DedupError):
    """A request failed, and may succeed in a later run."""


class UnreadablePromptError(DedupError):
    """The model cannot read this prompt, so asking again would not help."""


class ChatModel(Protocol):
    def generate_reply(self, instructions: str, prompt: str) -> str:
        """Return the model's reply, or raise `RequestError` or `UnreadablePromptError`."""


class EndpointModel:
    """A model behind an OpenAI-compatible chat completions API. It may be called from several threads."""

    def __init__(self, model: str, url: str, timeout: float) -> None:
        if not find_spec("openai"):
            raise DedupError(
                '--judge-url needs the judge extra; in a clone of hf-dedup, run: pip install -e ".[judge]"'
            )
        import openai

        self.model, self.url = model, validate_url(url)
        self._api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise DedupError(f"{API_KEY_VARIABLE} contains characters that an HTTP header cannot hold")
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=self._api_key or "none",  # the client requires a key, but local servers do not
            timeout=timeout,
            max_retries=MAX_RETRIES,
            # A redirect would send the rows to a URL that the user did not give.
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )
        self._sampling = SAMPLING_OPTIONS

    def generate_reply(self, instructions: str, prompt: str) -> str:
        import openai

        messages: Any = [{"role": "system", "content": instructions}, {"role": "user", "content": prompt}]
        sampling = self._sampling
        try:
            completion = self._client.chat.completions.create(model=self.model, messages=messages, **sampling)
            return self._redact_key(msgspec.convert(completion.choices[0].message.content or "", str))
        except openai.APIError as error:
            if sampling and error.param == "temperature":  # reasoning models accept only their default
                self._sampling = {}
                return self.generate_reply(instructions, prompt)
            detail = make_excerpt(self._redact_key(f"{error} {error.__cause__ or ''}"), 300)
            if error.code == "context_length_exceeded":
                raise UnreadablePromptError("the prompt exceeds the model's context length") from None
            if isinstance(error, openai.AuthenticationError):
                detail += f"; set {API_KEY_VARIABLE} to a valid key"
            raise RequestError(f"the request to {self.url} failed: {detail}") from None
        except (AttributeError, LookupError, TypeError, ValueError):  # the client does not validate a response
            raise RequestError(f"{self.url} did not return a chat completion; the URL usually ends in /v1") from None

    def _redact_key(self, text: str) -> str:
        # A short value is a placeholder for a local server, and may be an ordinary word of the reply.
        return text.replace(self._api_key, "***") if len(self._api_key) >= 8 else text


class LocalModel:
    """A causal or encoder-decoder model that `transformers` runs in this process, with greedy decoding."""

    def __init__(self, model: str) -> None:
        import transformers

        from hf_dedup.encoders.pytorch import get_default_device

        device = get_default_device()
        try:
            config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
            auto_class: Any = (
                transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
            )
            dtype = "float32" if device == "cpu" else "auto"  # half precision is slow on most CPUs
            self._model, loading_info = auto_class.from_pretrained(
                model, dtype=dtype, trust_remote_code=False, output_loading_info=True
            )
        except (OSError, ValueError) as error:
            raise DedupError(
                f"cannot load the judge {model!r} with transformers ({make_excerpt(str(error), 200)}); "
                "for a model behind an API, add --judge-url URL"
            ) from None
        if missing_weights := loading_info["missing_keys"]:
            raise DedupError(f"{model} is not a text generation model: it has no weights for {min(missing_weights)}")
        self._model.to(device)
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
        self._max_prompt_tokens = positions - MAX_NEW_TOKENS if positions else self._tokenizer.model_max_length

    def generate_reply(self, instructions: str, prompt: str) -> str:
        # Some chat templates have no system role, so the instructions are part of the user's message.
        inputs = self._encode_prompt(f"{instructions}\n\n{prompt}".strip()).to(self._model.device)
        prompt_length = inputs["input_ids"].shape[1]
        if prompt_length > self._max_prompt_tokens:
            raise UnreadablePromptError(f"the prompt exceeds the model's limit of {self._max_prompt_tokens:,} tokens")
        output = self._model.generate(**inputs, do_sample=False, max_new_tokens=MAX_NEW_TOKENS)[0]
        new_tokens = output if self._model.config.is_encoder_decoder else output[prompt_length:]
        return str(self._tokenizer.decode(new_tokens, skip_special_tokens=True))

    def _encode_prompt(self, text: str) -> Any:
        tokenizer = self._tokenizer
        # Two different texts would look equal if both had unknown tokens, and a special token could end the turn.
        token_ids = set(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
        control_ids = {token_id for token_id, token in tokenizer.added_tokens_decoder.items() if token.special}
        if token_ids & {*tokenizer.all_special_ids, *control_ids}:
            raise UnreadablePromptError("the text has characters that the tokenizer does not know, or special tokens")
        if not tokenizer.chat_template:
            return tokenizer(text, return_tensors="pt", verbose=False)
        messages = [{"role": "user", "content": text}]
        return tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, enable_thinking=False, return_dict=True, return_tensors="pt"
        )


def validate_url(url: str) -> str:
    """Return `url` if it is an HTTP URL without credentials, which would be printed. Otherwise raise `DedupError`."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable():
        raise DedupError("--judge-url must be an HTTP URL, such as http://localhost:8000/v1")
    if parts.username or parts.password or parts.query:
        raise DedupError(f"--judge-url must have no credentials or query string; put the key in {API_KEY_VARIABLE}")
    return url


def get_model_name(model: str, url: str | None) -> str:
    """Return the name that labels record. A local directory gives only its last component, as labels are shared."""
    return Path(model).resolve().name if url is None and os.path.isdir(model) else model
