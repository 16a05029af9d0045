"""What `torch.jit.script` compiles in place of a `Vocab`. TorchScript knows only a part of Python."""

import torch
from torch import nn


class ScriptedVocab(nn.Module):
    """A vocabulary's look-ups. Its tokens are fixed."""

    tokens: list[str]
    numbers: dict[str, int]
    default: int | None

    def __init__(self, tokens: list[str], default: int | None) -> None:
        super().__init__()
        self.tokens, self.default, self.is_jitable = tokens, default, True
        self.numbers = {token: number for number, token in enumerate(tokens)}

    def forward(self, tokens: list[str]) -> list[int]:
        return self.lookup_indices(tokens)

    @torch.jit.export
    def __len__(self) -> int:
        return len(self.tokens)

    @torch.jit.export
    def __contains__(self, token: str) -> bool:
        return token in self.numbers

    @torch.jit.export
    def __getitem__(self, token: str) -> int:
        number = self.numbers[token] if token in self.numbers else self.default  # noqa: SIM401 - `get` needs an int
        if number is None:
            raise RuntimeError(f"Token {token} not found and default index is not set")
        return number

    @torch.jit.export
    def lookup_indices(self, tokens: list[str]) -> list[int]:
        return [self.__getitem__(token) for token in tokens]

    @torch.jit.export
    def lookup_token(self, index: int) -> str:
        if index < 0 or index >= len(self.tokens):
            raise RuntimeError(f"There is no token {index}")
        return self.tokens[index]

    @torch.jit.export
    def lookup_tokens(self, indices: list[int]) -> list[str]:
        return [self.lookup_token(index) for index in indices]

    @torch.jit.export
    def get_default_index(self) -> int | None:
        return self.default

    @torch.jit.export
    def get_stoi(self) -> dict[str, int]:
        return self.numbers.copy()

    @torch.jit.export
    def get_itos(self) -> list[str]:
        return self.tokens.copy()
