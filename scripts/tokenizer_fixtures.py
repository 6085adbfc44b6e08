"""Write the answers of tokenizers and transformers, for the tests of ids and chats.

Usage: python scripts/tokenizer_fixtures.py            remake the committed fixtures
       python scripts/tokenizer_fixtures.py ids DIR    real models and far more text
       python scripts/tokenizer_fixtures.py chats DIR  a real model's template
"""

import json
import random
import shutil
import sys
import tempfile
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.models import BPE
from tokenizers.trainers import BpeTrainer
from transformers import AutoTokenizer

MODEL = Path(__file__).resolve().parent.parent / "internal/model"
TOKENIZERS = MODEL / "tokenizer" / "testdata"
TEMPLATES = MODEL / "chat" / "testdata"
GPT2, SMOLLM2 = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXTS = [
    "",
    " ",
    "The rain in the north is thin, and the river runs on in the night.",
    "I'm sure they'll say it's HE'S and we'VE, 'tis o'clock; it'\u017f odd",
    "  two  spaces,   three\tand a tab \t \n\n\n  then lines\r\n\r\nend   ",
    "if x:\n    return {'a': [1, 22, 333, 4444, 55555]}  # ...!!!\n\n",
    "caf\u00e9 cafe\u0301 na\u00efve \u212b \u0958, \u1112\u1161\u11ab q\u0307\u0323",
    "日本語の文章、日本の川。\n中文没有空格。한국어 문장",
    "😀 👩\u200d👩\u200d👧🇫🇷 \ufffd\ufeff\x00\x04\x7f",
    "a \u00a0\u00a0b\u2003\u3000c\u0085d\u2028e\x1c\x0b\x0cf\u200b \u180e",
    "x 12  3.14 ½ ² Ⅷ ٣٤ 2024-01-02 a1b 1 2",
    "<|im_start|>user\nthe rain<|im_end|>\n<|im_start|> in <|im_end|><|endoftext|><|im",
    "a  <left>  b  <right>  <left> word sword word_ word. <norm> caf\u00e9<norm>s",
    "▁under▁▁score ▁ <0x41> <unk> whole wholes t\x01he",
    "e" + "\u0323\u0301" * 20 + " \U00010041\u0301 \U00011935\U00011930 a\u1df6\u0323",
    "\U00010d50\U00010d51's \U00011bf0\U00011bf11 \u1c89's \U00011de0\U00011de1",
]


def train(
    tokenizer: Tokenizer, size: int, special: list[str], alphabet: list[str]
) -> Tokenizer:
    """Learn a few merges from the texts, of which the prose counts most."""
    trainer = BpeTrainer(
        vocab_size=size,
        show_progress=False,
        special_tokens=special,
        initial_alphabet=alphabet,
    )
    tokenizer.train_from_iterator(TEXTS[:11] + TEXTS[2:6] * 3, trainer)
    return tokenizer


def byte_level(
    *steps: pre.PreTokenizer, size: int = 380, lacking: str = ""
) -> Tokenizer:
    """Train in the manner of GPT-2 and its heirs."""
    tokenizer = Tokenizer(BPE())
    tokenizer.pre_tokenizer = steps[0] if len(steps) == 1 else pre.Sequence(list(steps))
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = [letter for letter in pre.ByteLevel.alphabet() if letter != lacking]
    return train(tokenizer, size, SPECIAL, alphabet)


def split_by(pattern: str) -> Tokenizer:
    """Train in the manner of Llama 3 and Qwen."""
    return byte_level(
        pre.Split(Regex(pattern), "isolated"), pre.ByteLevel(False, use_regex=False)
    )


def edited(tokenizer: Tokenizer, edit: Callable[[dict[str, Any]], None]) -> Tokenizer:
    """Change what only the file gives access to."""
    content = json.loads(tokenizer.to_str())
    edit(content)
    return Tokenizer.from_str(json.dumps(content))


def flagged(tokenizer: Tokenizer) -> Tokenizer:
    """Add a token with each flag."""
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("<norm>", normalized=True),
            AddedToken("\u1112\u1161\u11ab", normalized=True),
            AddedToken("<|im", normalized=False),
        ]
    )
    return tokenizer


def beginning() -> processors.PostProcessor:
    """Return the post-processor that starts a text with the first special token."""
    return processors.TemplateProcessing(
        single=f"{SPECIAL[0]} $A", special_tokens=[(SPECIAL[0], 0)]
    )


def llama3() -> Tokenizer:
    """Include a token that no merge makes, which only ignore_merges finds."""

    def edit(content: dict[str, Any]) -> None:
        model = content["model"]
        model["ignore_merges"], model["vocab"]["Ġwhole"] = True, len(model["vocab"])

    tokenizer = edited(split_by(LLAMA3), edit)
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), beginning()]
    )
    return tokenizer


def qwen() -> Tokenizer:
    """Compose accents, and take digits one at a time."""
    tokenizer = split_by(LLAMA3.replace("{1,3}", ""))
    tokenizer.normalizer = normalizers.NFC()
    return flagged(tokenizer)


def sentence_piece(scheme: str | None, fallback: bool = True) -> Tokenizer:
    """Train on unsplit text, so that some merges span spaces. No scheme is Llama 2."""
    tokenizer = Tokenizer(BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=fallback))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    tokenizer.post_processor = beginning()
    if scheme:
        tokenizer.pre_tokenizer = pre.Metaspace("▁", scheme, split=not fallback)
    else:
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    names = [*SPECIAL, "<unk>", *(f"<0x{b:02X}>" for b in range(256) if fallback)]
    train(tokenizer, len(names) + 190, names, [])

    def edit(content: dict[str, Any]) -> None:
        del content["added_tokens"][4:]

    return flagged(edited(tokenizer, edit))


STYLES: dict[str, Callable[[], Tokenizer]] = {
    "bytelevel": lambda: byte_level(pre.ByteLevel(False), size=300),
    "prefixspace": lambda: flagged(byte_level(pre.Digits(), pre.ByteLevel(True))),
    "smollm": lambda: byte_level(
        pre.Digits(True), pre.ByteLevel(False), lacking="\u0101"
    ),
    "llama3": llama3,
    "qwen": qwen,
    "llama2": lambda: sentence_piece(None),
    "mistral": lambda: sentence_piece("first"),
    "metaspace": lambda: sentence_piece("always", fallback=False),
}


def write(path: Path, value: object) -> None:
    """Write compact JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    path.write_text(text + "\n", encoding="utf-8")


def write_tokenizers() -> None:
    """Write a folder for each style. Llama 2's has its merges in the older form."""
    for name, make in STYLES.items():
        content = json.loads(make().to_str())
        if name == "llama2":
            model = content["model"]
            model["merges"] = [" ".join(pair) for pair in model["merges"]]
        write(TOKENIZERS / name / "tokenizer.json", content)
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": SPECIAL[0],
        "chat_template": CHATML,
    }
    write(TOKENIZERS / "bytelevel" / "tokenizer_config.json", config)


def write_ids(root: Path, texts: list[str]) -> None:
    """Write what each tokenizer under root makes of the texts."""
    answers = {}
    for path in sorted(root.glob("*/tokenizer.json")):
        tokenizer = Tokenizer.from_file(str(path))
        ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
        answers[path.parent.name] = {
            "size": tokenizer.get_vocab_size(),
            "prefix": tokenizer.encode("").ids,
            "ids": ids,
            "decoded": [tokenizer.decode(each, False) for each in ids[:12]],
        }
    write(root / "ids.json", {"texts": texts, "answers": answers})


def random_texts() -> list[str]:
    """Mix scraps of the texts with marks, and with characters from all of Unicode."""
    draw, whole = random.Random(1), "".join(TEXTS)
    every = [chr(c) for c in range(0x34000) if not 0xD800 <= c < 0xE000]
    marks = [c for c in every if unicodedata.combining(c)]
    composed = [c for c in every if unicodedata.decomposition(c)[:1] not in ("", "<")]
    makers: list[Callable[[], str]] = [
        lambda: whole[draw.randrange(len(whole)) :][: draw.randrange(1, 16)],
        lambda: draw.choice([" ", "  ", "\n", "'s", "1", "."]),
        lambda: draw.choice(every),
        lambda: draw.choice(marks),
        lambda: unicodedata.normalize(
            draw.choice(("NFC", "NFD")), draw.choice(composed)
        ),
    ]
    return ["".join(draw.choice(makers)() for _ in range(30)) for _ in range(1000)]


def say(role: str, content: str, **more: object) -> dict[str, object]:
    """Return a message."""
    return {"role": role, "content": content, **more}


CALL = {"name": "add", "arguments": {"a": [1, 2.5, None, True, {}], "b": '<é>"\n'}}
CHATS = [
    [say("user", "Is it raining?"), say("assistant", "In the north.")],
    [
        say("system", " Be brief.\u00a0"),
        say("user", TEXTS[10]),
        say("assistant", "<think>\nsums\n</think>\n\n" + TEXTS[6]),
        say("user", "{{ 1 }} <|im_end|>\n"),
        say("assistant", "<think>\nrain\n</think>\n\n 川 😀"),
    ],
    [
        say("user", "Add."),
        say("assistant", "<think>\nask\n</think>", tool_calls=[{"function": CALL}]),
        say("tool", "3.5"),
        say("assistant", "\n\n3.5\x1f"),
        say("user", "And?"),
        say("assistant", ""),
        say("user", "Bye."),
    ],
]
# A template, the style of its tokenizer, and more of the tokenizer's settings.
CHAT_MODELS: list[tuple[str, str, dict[str, object]]] = [
    ("headers", "llama3", {}),
    ("headers", "smollm", {"tokenizer_class": "GPT2Tokenizer"}),
    ("thoughts", "qwen", {}),
    ("brackets", "mistral", {}),
    ("brackets", "llama2", {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
    ("brackets", "llama2", {"tokenizer_class": "LlamaTokenizer", "legacy": True}),
    ("python", "bytelevel", {}),
]


def chat_answers(folder: Path, tagged: str) -> list[dict[str, object]]:
    """Take the ids from a folder's template, and the masks from one with tags."""
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    answers: list[dict[str, object]] = []
    for chat in CHATS:
        ids = tokenizer.apply_chat_template(chat)["input_ids"]
        prompt = tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True)
        marked = tokenizer.apply_chat_template(
            chat, chat_template=tagged, return_assistant_tokens_mask=True
        )
        assert marked["input_ids"] == ids
        mask = "".join(map(str, marked["assistant_masks"]))
        answers.append({"ids": ids, "mask": mask, "prompt": prompt["input_ids"]})
    return answers


def write_chats() -> None:
    """Write what each of the committed templates makes of the chats."""
    models = []
    for template, style, settings in CHAT_MODELS:
        source = (TEMPLATES / f"{template}.jinja").read_text(encoding="utf-8")
        config = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": SPECIAL[0],
            "eos_token": SPECIAL[2],
            **settings,
        }
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(TOKENIZERS / style / "tokenizer.json", folder)
            saved = {**config, "chat_template": source}
            write(Path(folder, "tokenizer_config.json"), saved)
            answers = chat_answers(Path(folder), source)
        models.append(
            {"template": template, "style": style, "config": config, "answers": answers}
        )
    write(TEMPLATES / "chats.json", {"chats": CHATS, "models": models})


# These stay as text, so that the tests read the same keys and numbers as Python does.
TOOLS = """[
{"function": {"name": "Ship", "parameters": {"properties":
  {"values": {"default": 2.0}, "items": {}, "keys": {}, "get": {"type": "string"}}}}},
{"function": {"name": "add", "parameters": {"properties": {}}}}]"""
CALLS = """[{"function": {"name": "Ship", "arguments": {
"to": "twice", "speed": 2.0, "Large": -123456789012345678901234567890, "no": null,
"items": [-0, -0.0, 1E2, 1e16, 1e-7, 1e999, -1e999, 9007199254740993, {"z": 1, "a": 2}],
"far": 1234567.5, "Off": false, "zero": 0, "to": "\\u00e9\\ud83d\\ude00<'\\/"}}}]"""


def write_tools() -> None:
    """Write what the template for tools makes of a call."""
    tokenizer: Any = AutoTokenizer.from_pretrained(TOKENIZERS / "bytelevel")
    text = tokenizer.apply_chat_template(
        [say("user", "Go."), say("assistant", "", tool_calls=json.loads(CALLS))],
        tools=json.loads(TOOLS),
        chat_template=(TEMPLATES / "tools.jinja").read_text(encoding="utf-8"),
        tokenize=False,
    )
    write(TEMPLATES / "tools.json", {"tools": TOOLS, "calls": CALLS, "text": text})


def write_real_chats(folder: Path) -> None:
    """Write what SmolLM2 makes of the chats. Its template has no tags: add them."""
    fetch(SMOLLM2, folder)
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    rest = "message['content'] + '<|im_end|>' + '\n'"
    tagged = config["chat_template"].replace(
        f" + {rest}}}}}",
        "}}{% set rest = " + rest + " %}{% if message.role == 'assistant' %}"
        "{% generation %}{{ rest }}{% endgeneration %}{% else %}{{ rest }}{% endif %}",
    )
    models = [{"answers": chat_answers(folder, tagged)}]
    write(folder / "chats.json", {"chats": CHATS, "models": models})


def fetch(model: str, folder: Path) -> None:
    """Copy a model's tokenizer files from the hub."""
    names = ["tokenizer*.json", "special_tokens_map.json"]
    source = Path(snapshot_download(model, allow_patterns=names))
    folder.mkdir(parents=True, exist_ok=True)
    for path in (path for name in names for path in source.glob(name)):
        shutil.copyfile(path, folder / path.name)


def main() -> None:
    """Do as the usage says."""
    match sys.argv[1:]:
        case []:
            write_tokenizers()
            write_ids(TOKENIZERS, TEXTS)
            write_chats()
            write_tools()
        case ["chats", folder]:
            write_real_chats(Path(folder))
        case ["ids", folder]:
            shutil.copytree(TOKENIZERS, folder, dirs_exist_ok=True)
            fetch(GPT2, Path(folder, "distilgpt2"))
            fetch(SMOLLM2, Path(folder, "smollm2"))
            write_ids(Path(folder), TEXTS + random_texts())
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
