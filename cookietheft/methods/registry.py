"""The registry of method names. A method's module is imported only when the method is loaded."""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.runtime.file_tracking import TRACKER

if TYPE_CHECKING:
    from cookietheft.methods.base import Method


CUSTOM_METHODS_PACKAGE = paths.CUSTOM_METHODS.name
"""The name of a study's directory of custom methods, and of the package that it is imported as."""
_GUO_ET_AL, _LIU_ET_AL = "(Guo et al., 2020)", "(Liu et al., 2022)"


class ModelRegistration(NamedTuple):
    """The location and description of a built-in model."""

    module: str
    """The module, relative to this package. Its class is named after the model, such as `BertCnn` for `bert_cnn`."""
    description: str = ""
    """The phrase that describes the model in the report's methods section."""


MODELS = {
    "ensemble": ModelRegistration("ensemble.model"),
    "tfidf": ModelRegistration("baselines", "a penalised linear model of TF-IDF term weights"),
    "bert_logistic": ModelRegistration("baselines", "a penalised linear model of mean-pooled token embeddings"),
    "shortcut": ModelRegistration("shortcuts"),
    "recording": ModelRegistration("shortcuts"),
    "aligned": ModelRegistration("aligned", "a linear model of encoder vectors that were aligned across two languages"),
    "contrastive": ModelRegistration(
        "guo.contrastive", f"attention pooling of encoder vectors, trained by contrastive learning {_GUO_ET_AL}"
    ),
    "bilingual": ModelRegistration(
        "guo.bilingual", f"contrastive learning with cross-lingual data augmentation {_GUO_ET_AL}"
    ),
    "translation": ModelRegistration(
        "guo.baselines", f"a baseline for cross-lingual transfer by machine translation {_GUO_ET_AL}"
    ),
    "cnn": ModelRegistration("guo.baselines", "a convolutional network over word vectors"),
    "bert_finetuned": ModelRegistration("guo.baselines", "a fine-tuned encoder"),
    "mbert_finetuned": ModelRegistration("guo.baselines", "a fine-tuned multilingual encoder"),
    "bert_frozen": ModelRegistration("guo.baselines", "an encoder with only its last layer trained"),
    "mbert_frozen": ModelRegistration("guo.baselines", "a multilingual encoder with only its last layer trained"),
    "gpnet": ModelRegistration("liu.gpnet", f"a Transformer network with feature purification {_LIU_ET_AL}"),
    "perplexity": ModelRegistration(
        "perplexity",
        "the difference in cross-entropy between n-gram language models of the controls and of the cases "
        "(Wankerl et al., 2017), with interpolated Kneser–Ney smoothing",
    ),
    "prompt_finetuned": ModelRegistration(
        "prompt",
        "an encoder fine-tuned to complete a prompt with a label word, with a majority vote over random seeds "
        "(Wang et al., 2023)",
    ),
    "bert_cnn": ModelRegistration("liu.baselines", "a convolutional network over encoder vectors"),
    "bert_rcnn": ModelRegistration("liu.baselines", "a recurrent convolutional network over encoder vectors"),
    "bert_dpcnn": ModelRegistration("liu.baselines", "a deep pyramid convolutional network over encoder vectors"),
}
"""The built-in models. params.yaml and fitted models store these names, so the names must not change."""


class Variant(NamedTuple):
    """A named preset of a built-in model's settings."""

    model: str
    overrides: dict[str, Any]
    inherits_settings: bool = True
    """True if the settings not in `overrides` come from the study's entry for `model`."""


_GUO_PAPER_SETTINGS: dict[str, Any] = {"lr": 1e-5, "decision": "similarity"}
UNSCALED_BILINGUAL_SETTINGS = {"whiten": False, "centre": False, "pooling_lr": None}
"""The settings that make `bilingual` match the paper. Its shared space collapses under them."""
VARIANTS = {
    "contrastive_paper": Variant(
        "contrastive", _GUO_PAPER_SETTINGS | {"min_steps": 0, "max_steps": 10_000}, inherits_settings=False
    ),
    "contrastive_monologue": Variant("contrastive", {"speech": "participant"}),
    "contrastive_cls": Variant("contrastive", {"pooling": "cls"}),
    "contrastive_logistic": Variant("contrastive", {"decision": "logistic"}),
    "contrastive_svm": Variant("contrastive", {"decision": "svm"}),
    "bilingual_paper": Variant(
        "bilingual",
        _GUO_PAPER_SETTINGS | UNSCALED_BILINGUAL_SETTINGS | {"max_epochs": 1000, "max_steps": None},
        inherits_settings=False,
    ),
    "bilingual_no_cr_bi": Variant("bilingual", {"lambda3": 0.0}),
    "bilingual_no_cr": Variant("bilingual", {"lambda2": 0.0, "lambda3": 0.0}),
    "bilingual_no_ae": Variant("bilingual", {"loss_ae": False}),
    "bilingual_separate": Variant("bilingual", {"joint": False}),
    "translation_train": Variant("translation", {"translate": "source"}, inherits_settings=False),
    "translation_test": Variant("translation", {"translate": "target"}, inherits_settings=False),
    "transformer": Variant("gpnet", {"purification": "none"}),
    "transformer_fp": Variant("gpnet", {"purification": "project"}),
    "ernie_dpcnn": Variant("bert_dpcnn", {"encoder": "ernie"}),
}


def get_default_settings(name: str) -> dict[str, Any]:
    """Return the values to pass to `load_method` for the model or variant `name` outside a study."""
    variant = VARIANTS.get(name, Variant(name, {}))
    return {"model": variant.model} | variant.overrides


def resolve_module_name(model: str, custom_directory: Path | None = None) -> str:
    """Return the module name of `model`, which is a key of `MODELS` or the name of a file in `custom_directory`."""
    is_valid_name = model.isidentifier() and not model.startswith("_")
    if is_valid_name and custom_directory and (custom_directory / f"{model}.py").is_file():
        if model in MODELS or model in VARIANTS:
            raise UserError(f"{model} is the name of a built-in method; rename {CUSTOM_METHODS_PACKAGE}/{model}.py")
        return f"{CUSTOM_METHODS_PACKAGE}.{model}"
    if model not in MODELS:
        raise UserError(f"unknown model {model!r}; see docs/reference/methods.md, or write a custom method")
    return f"{__package__}.{MODELS[model].module}"


def load_method(name: str, values: Mapping[str, Any] | None, custom_directory: Path | None = None) -> Method:
    """Return the method for the entry `methods.<name>` of params.yaml. Its `model` defaults to `name`.

    User code is imported only from `custom_directory`.
    """
    from cookietheft.methods.tuning import parse_method

    values = dict(values or {})
    model = str(values.pop("model", name))
    return parse_method(load_method_class(model, custom_directory), values, f"methods.{name}")


def load_method_class(model: str, custom_directory: Path | None = None) -> type[Method]:
    """Import and return the `Method` subclass of `model`."""
    from cookietheft.methods.base import Method

    module_name = resolve_module_name(model, custom_directory)
    if custom_directory and module_name.startswith(f"{CUSTOM_METHODS_PACKAGE}."):
        _make_importable(custom_directory)
        TRACKER.start(custom_directory, model)
    try:
        members = vars(import_module(module_name))
    except Exception as error:  # a user's code may raise anything
        if model in MODELS:
            raise
        hint = "install the missing package, or fix the import" if isinstance(error, ImportError) else "fix the error"
        raise UserError(f"{CUSTOM_METHODS_PACKAGE}/{model}.py cannot be imported ({error!r}); {hint}") from None
    classes = (member for member in members.values() if isinstance(member, type))
    for candidate in classes:
        if issubclass(candidate, Method) and candidate.__name__.lower() == model.replace("_", "").lower():
            return candidate
    class_name = model.title().replace("_", "")
    raise UserError(
        f"{module_name.replace('.', '/')}.py does not define a method; it needs a class {class_name}(Method)"
    )


def get_model_name(method: Method) -> str:
    """Return the name from which `load_method_class` loads the class of `method`."""
    from cookietheft.methods.tuning import get_untuned_method

    method_class = type(get_untuned_method(method))
    module, name = method_class.__module__, method_class.__name__.lower()
    matches = (model for model in MODELS if module == resolve_module_name(model) and name == model.replace("_", ""))
    return next(matches, module.rpartition(".")[2])


def _make_importable(directory: Path) -> None:
    """Register `directory` as the package `methods`, replacing that of any other study."""
    search_path = [str(directory.resolve())]
    if list(getattr(sys.modules.get(CUSTOM_METHODS_PACKAGE), "__path__", ())) == search_path:
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == CUSTOM_METHODS_PACKAGE]:
        del sys.modules[name]
    spec = ModuleSpec(CUSTOM_METHODS_PACKAGE, None, is_package=True)
    spec.submodule_search_locations = search_path
    sys.modules[CUSTOM_METHODS_PACKAGE] = module_from_spec(spec)
