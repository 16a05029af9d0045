"""The names of torchtext that we do not have, each with what to use in its place."""

from typing import Any, NoReturn

OLD_API = (
    "belongs to Field, the old API that torchtext removed in 0.12 and corpuspipes does not rebuild. "
    "docs/migrating.md has a short recipe for such scripts, under 'Scripts that use Field'."
)
_ADVICE = {
    OLD_API: """
        legacy Field LabelField NestedField RawField ReversibleField SubwordField Pipeline Example Dataset Batch
        TabularDataset Iterator BucketIterator BPTTIterator field example dataset batch iterator pipeline
        TranslationDataset LanguageModelingDataset SequenceTaggingDataset text_classification
        SST TREC SNLI MultiNLI XNLI BABI20 IWSLT WMT14
    """,
    "is out of scope for corpuspipes, which has no models. Hugging Face's transformers has the same ones: pass "
    "'FacebookAI/xlm-roberta-base', 'FacebookAI/roberta-base', 'google-t5/t5-base' or 'google/flan-t5-base' to "
    "AutoModel.from_pretrained and to AutoTokenizer.from_pretrained.": "models",
    "is out of scope for corpuspipes, which has no models. Use torch.nn.MultiheadAttention.": "nn",
    "is out of scope for corpuspipes. Use tokenizers.CharBPETokenizer.": "CharBPETokenizer",
    "is out of scope for corpuspipes. Use transformers.DataCollatorForLanguageModeling.": "MaskTransform",
}
_BY_NAME = {name: advice for advice, names in _ADVICE.items() for name in names.split()}


def is_explained(name: str) -> bool:
    return name.rpartition(".")[2] in _BY_NAME


def explanation(name: str) -> str:
    """Why a dotted name is missing."""
    otherwise = "is out of scope for corpuspipes. docs/migrating.md has a table of what works and what does not."
    return f"{name} {_BY_NAME.get(name.rpartition('.')[2], otherwise)}"


def only_in_torchdata_09(name: str) -> str:
    return f'{name} has no stand-in. To use torchdata 0.9 itself: pip install "corpuspipes[dataloader2]"'


class Splits(tuple[str, ...]):
    """The names of a dataset's splits. In the old API, `splits` was the method that made the dataset."""

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"Calling a dataset's splits() {OLD_API}")


def iters(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(f"Calling a dataset's iters() {OLD_API}")
