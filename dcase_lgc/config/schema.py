"""Every conf key. The defaults are the official 2022 baseline, under its own key names."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

MOST_CLASSES = 1000
LONGEST_TRAINING_CLIP_SECONDS = 600
_OFFICIAL_ENCODERS = ("panns", "ast", "beats")

Fraction = Annotated[float, Field(ge=0, le=1)]
DropRate = Annotated[float, Field(ge=0, lt=1)]
Size = Annotated[int, Field(ge=1, le=4096)]
Share = Annotated[int, Field(ge=0, le=4096)]
Samples = Annotated[int, Field(ge=16, le=65536)]
Part = Literal["strong", "weak", "unlabelled"]
Role = Literal["student", "teacher"]
Purpose = Literal["training", "validation", "test"]
PARTS: tuple[Part, ...] = ("strong", "weak", "unlabelled")


class Section(BaseModel):
    """A group of keys that refuses unknown ones. Hooks derive their options from it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Training(Section):
    batch_size: tuple[Share, Share, Share] = (12, 12, 24)
    batch_size_val: Size = 24
    const_max: NonNegativeFloat = 2
    n_epochs: PositiveInt = 200
    n_steps: PositiveInt | None = None
    n_epochs_warmup: NonNegativeInt = 50
    n_steps_warmup: NonNegativeInt | None = None
    fit_schedule: bool = True
    num_workers: NonNegativeInt = 6
    early_stop_patience: PositiveInt = 200
    accumulate_batches: PositiveInt = 1
    gradient_clip: NonNegativeFloat = 0
    median_window: Size | list[Size] = 7
    val_thresholds: Annotated[list[Fraction], Field(min_length=1, max_length=100)] = [0.5]
    n_test_thresholds: Annotated[int, Field(ge=1, le=1000)] = 50
    ema_factor: Fraction = 0.999
    self_sup_loss: Literal["mse", "bce"] = "mse"
    backend: str | None = None  # ignored; here so that the official conf loads
    validation_interval: NonNegativeInt = 1
    weak_split: Annotated[float, Field(gt=0, le=1)] = 0.9
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42
    deterministic: bool = False
    enable_progress_bar: bool = True
    precision: Literal[32, "bf16-mixed"] = 32
    mixup: Literal["soft", "hard"] | None = "soft"
    obj_metric_synth_type: Literal["intersection", "event"] | None = "intersection"
    obj_metric_weak: bool = True
    select_by: Role = "student"
    report: Role = "student"
    refit_norms: NonNegativeInt = 0
    test: bool = True
    tuned: bool = True
    compile: Literal["auto", "always", "never"] = "auto"
    capture: Literal["blocks", "step"] = "blocks"
    init_from: Path | None = None

    @field_validator("obj_metric_synth_type", mode="before")
    @classmethod
    def _names_no_model(cls, kind: object) -> object:
        if kind == "teacher_intersection":
            raise ValueError(
                "write 'intersection', with training.select_by: teacher and training.obj_metric_weak: false"
            )
        return kind

    @field_validator("batch_size")
    @classmethod
    def _has_labelled_clips(cls, shares: tuple[int, int, int]) -> tuple[int, int, int]:
        if not shares[0] and not shares[1]:
            raise ValueError("a batch needs strong or weak clips")
        return shares


class Scaler(Section):
    statistic: Literal["instance", "dataset"] = "instance"
    normtype: Literal["minmax", "standard", "mean"] = "minmax"
    dims: Annotated[list[Annotated[int, Field(ge=1, le=2)]], Field(min_length=1, max_length=2)] = [1, 2]
    minmax_first: bool = False
    range: tuple[float, float] = (0, 1)
    savepath: str | None = None  # ignored: the statistics live in the checkpoint

    @model_validator(mode="after")
    def _is_defined(self) -> Self:
        if self.statistic == "dataset" and self.normtype == "minmax":
            raise ValueError("statistic 'dataset' needs normtype 'standard' or 'mean'")
        if len(set(self.dims)) != len(self.dims):
            raise ValueError("dims lists an axis twice")
        if self.range[0] >= self.range[1]:
            raise ValueError("range must rise, as in [0, 1]")
        return self


class Source(Section):
    """Recordings, and what is known of them. With none of `labels`, `tags` and `scores`, label files lie among them."""

    audio: Path
    labels: Path | None = None
    tags: Path | None = None
    scores: Path | None = None
    classes: Annotated[list[str], Field(min_length=1, max_length=MOST_CLASSES)] | None = None
    role: Purpose = "training"
    share: Annotated[float, Field(gt=0, le=1)] | None = None

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        if sum(map(bool, (self.labels, self.tags, self.scores))) > 1:
            raise ValueError("name only one of labels, tags and scores")
        if self.role != "training" and (self.tags or self.scores or self.share):
            raise ValueError(f"tags, scores and share are for training, not for {self.role}")
        return self


class Data(Section):
    folder: Path | None = None
    sources: dict[Annotated[str, Field(pattern=r"^\w[\w-]*$")], Source | None] = {}
    validation_share: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    synth_folder: Path | None = None
    synth_folder_44k: Path | None = None
    synth_tsv: Path | None = None
    strong_folder: Path | None = None
    strong_folder_44k: Path | None = None
    strong_tsv: Path | None = None
    weak_folder: Path | None = None
    weak_folder_44k: Path | None = None
    weak_tsv: Path | None = None
    unlabeled_folder: Path | None = None
    unlabeled_folder_44k: Path | None = None
    synth_val_folder: Path | None = None
    synth_val_folder_44k: Path | None = None
    synth_val_tsv: Path | None = None
    synth_val_dur: Path | None = None
    test_folder: Path | None = None
    test_folder_44k: Path | None = None
    test_tsv: Path | None = None
    test_dur: Path | None = None
    eval_folder: Path | None = None
    eval_folder_44k: Path | None = None
    audio_max_len: Annotated[int, Field(ge=1, le=LONGEST_TRAINING_CLIP_SECONDS)] = 10
    fs: Annotated[int, Field(ge=1000, le=192000)] = 16000
    net_subsample: Size = 4
    strong_real: bool = False
    eventless_clips: Literal["keep", "drop"] = "keep"
    repair: bool = True
    padded_seconds: PositiveFloat | None = None
    """Set where most training clips were padded: the model then only knows windows with this much audio, or less."""

    @property
    def own_sources(self) -> dict[str, Source]:
        """All that lies outside DESED's layout."""
        listed = {name: source for name, source in self.sources.items() if source}
        return ({"recordings": Source(audio=self.folder)} if self.folder else {}) | listed


SOURCE_PATH_KEYS = ("audio", "labels", "tags", "scores")
PATH_KEYS = tuple(key for key, field in Data.model_fields.items() if field.annotation == Path | None)


class Optimiser(Section):
    lr: PositiveFloat = 0.001
    name: Literal["adam", "adamw"] = "adam"
    weight_decay: NonNegativeFloat = 0
    schedule: Literal["constant", "cosine"] = "constant"


class Features(Section):
    n_mels: Size = 128
    n_filters: Samples = 2048
    hop_length: Samples = 256
    n_window: Samples = 2048
    sample_rate: PositiveInt = 16000
    f_min: NonNegativeFloat = 0
    f_max: PositiveFloat = 8000

    @model_validator(mode="after")
    def _bands_fit(self) -> Self:
        if not self.f_min < self.f_max <= self.sample_rate / 2:
            raise ValueError("f_max must lie above f_min, and at or below half of sample_rate")
        return self


class Network(Section):
    name: str = "crnn"
    dropout: DropRate = 0.5
    rnn_layers: Annotated[int, Field(ge=1, le=16)] = 2
    n_in_channel: Literal[1] = 1
    nclass: PositiveInt = 10  # follows the classes
    attention: bool = True
    n_RNN_cell: Size = 128  # noqa: N815 (the official key)
    activation: Literal["glu", "cg", "relu", "leakyrelu"] = "glu"
    rnn_type: Literal["BGRU"] = "BGRU"
    kernel_size: list[Size] = [3] * 7
    padding: list[Share] = [1] * 7
    stride: list[Size] = [1] * 7
    nb_filters: Annotated[list[Size], Field(min_length=1, max_length=64)] = [16, 32, 64, 128, 128, 128, 128]
    pooling: list[tuple[Size, Size]] = [(2, 2)] * 2 + [(1, 2)] * 5
    dropout_recurrent: DropRate = 0
    basis_kernels: Annotated[int, Field(ge=1, le=64)] = 1
    extra: dict[str, Any] = {}
    use_cnn: bool = True
    use_embeddings: bool = False
    embedding_size: Annotated[int, Field(ge=1, le=65536)] = 768
    embedding_type: Literal["frame", "global"] = "frame"
    aggregation_type: Literal["pool1d", "interpolate", "frame", "global"] | None = None

    @property
    def fusion(self) -> str:
        """The 2022 conf has no `aggregation_type`."""
        return self.aggregation_type or self.embedding_type

    @model_validator(mode="after")
    def _describes_every_block(self) -> Self:
        for key in ("kernel_size", "padding", "stride", "pooling"):
            if len(getattr(self, key)) != len(self.nb_filters):
                raise ValueError(f"{key} needs one entry for each of the {len(self.nb_filters)} in nb_filters")
        return self


class Pretrained(Section):
    model: str | None = None
    family: str | None = None
    layers: Annotated[int, Field(ge=1, le=64)] = 4
    freezed: bool = True
    lr_share: PositiveFloat = 0.1
    lr_decay: Annotated[float, Field(gt=0, le=1)] = 0.6
    resolved: dict[str, Any] = {}
    """What `train` found under that name: the weights' checksum, and what rebuilds the encoder without its files."""
    extracted_embeddings_dir: Path | None = None
    e2e: bool = False
    url: str | None = None  # ignored, as is `dest`; here so that the official conf loads
    dest: str | None = None

    @property
    def is_computed(self) -> bool:
        """Whether we run the encoder, rather than read what the official scripts extracted."""
        return self.model is not None and not self.is_extracted

    @property
    def is_extracted(self) -> bool:
        return self.extracted_embeddings_dir is not None

    @model_validator(mode="after")
    def _can_be_had(self) -> Self:
        other = "name a Hugging Face model or its folder as pretrained.model, with no extracted_embeddings_dir"
        if self.is_extracted and not self.model:
            raise ValueError("extracted_embeddings_dir needs a model, which names the folder within it")
        if (self.is_extracted or self.model in _OFFICIAL_ENCODERS) and (self.e2e or not self.freezed):
            raise ValueError(
                f"e2e: true and freezed: false run the encoder, but of {self.model} only extracted embeddings can be "
                f"read. Write e2e: false and freezed: true, or {other}"
            )
        if self.model in _OFFICIAL_ENCODERS and not self.is_extracted:
            raise ValueError(
                f"{self.model} is the official recipe's encoder, which isn't run here. Set extracted_embeddings_dir "
                f"to the folder that its extract_embeddings.py wrote, or {other}"
            )
        return self


class Boxes(Section):
    seconds: Annotated[float, Field(gt=0, le=60)] = 0.48
    """L, the length of the filter that finds the edges."""
    difference: Fraction = 0
    ratio: Annotated[float, Field(ge=1)] = 3
    """Neighbours join where both peaks exceed the dip between them by less than `difference`, or by less than this."""


class Rule(Section):
    """One class's post-processing: a median, then boxes if any, and the threshold of its decisions."""

    median: Size = 1
    boxes: Boxes | None = None
    threshold: Fraction = 0.5


class PostProcess(Section):
    filter: Literal["median", "classwise_median", "boxes", "tuned", "none"] = "median"
    event_share: Annotated[float, Field(gt=0, le=2)] = 1 / 3
    clip_mask: bool = False
    """Hold each frame's score to its clip's. This needs the model, so saved raw scores have it applied."""
    boxes: Boxes = Boxes()
    tuned: dict[str, Rule] = {}

    @property
    def is_tuned(self) -> bool:
        return self.filter == "tuned" and bool(self.tuned)

    @property
    def awaits_tuning(self) -> bool:
        return self.filter == "tuned" and not self.tuned


class Config(Section):
    training: Training = Training()
    scaler: Scaler = Scaler()
    data: Data = Data()
    opt: Optimiser = Optimiser()
    feats: Features = Features()
    net: Network = Network()
    pretrained: Pretrained = Pretrained()
    hooks: dict[str, dict[str, Any] | None] = {"mean_teacher": {}, "mixup": {}}
    loggers: dict[str, dict[str, Any] | None] = {}
    postprocess: PostProcess = PostProcess()
    classes: Annotated[list[str], Field(max_length=MOST_CLASSES)] = []

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.data.fs != self.feats.sample_rate:
            raise ValueError("data.fs and feats.sample_rate must be equal")
        if self.clip_frames < 2 or self.feats.n_window > self.clip_samples:
            raise ValueError("data.audio_max_len is too short for feats.n_window, hop_length and net_subsample")
        if not self.net.use_cnn and not self.pretrained.model:
            raise ValueError("net.use_cnn: false needs a pretrained.model")
        if len(set(self.classes)) != len(self.classes):
            raise ValueError("classes lists a name twice")
        windows = self.training.median_window
        if self.classes and isinstance(windows, list) and len(windows) != len(self.classes):
            raise ValueError(
                f"training.median_window lists {len(windows)} lengths for {len(self.classes)} classes; "
                "give one for each class, or a single number"
            )
        return self

    @property
    def clip_samples(self) -> int:
        return self.data.audio_max_len * self.data.fs

    @property
    def window_samples(self) -> int:
        """The most audio in one window of a recording."""
        if not self.data.padded_seconds or not self.repairs:
            return self.clip_samples
        frames = math.ceil(self.data.padded_seconds * self.data.fs / self.frame_samples)
        return min(self.clip_samples, frames * self.frame_samples)

    @property
    def repairs(self) -> bool:
        """Extracted embeddings can't follow a repair, so the mel stays that of the audio which they describe."""
        return self.data.repair and not self.pretrained.is_extracted

    @property
    def pads_short_audio(self) -> bool:
        return self.data.padded_seconds is not None or not self.repairs

    @property
    def frame_samples(self) -> int:
        """Samples from one output frame to the next."""
        return self.feats.hop_length * self.data.net_subsample

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.data.fs

    @property
    def clip_frames(self) -> int:
        return self.clip_samples // self.frame_samples

    @property
    def mel_frames(self) -> int:
        return (self.clip_samples - self.feats.n_window % 2) // self.feats.hop_length + 1

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
