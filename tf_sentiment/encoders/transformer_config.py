"""The architecture of a `TransformerEncoder`."""

import dataclasses

from tf_sentiment.core.serialization import stored


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """A transformer's architecture, under KerasHub's names where it has them.

    Attributes:
        activation: A key of `transformer_block.ACTIVATIONS`.
        embedding_dim: Only for ALBERT, which projects embeddings of this size to `hidden_dim` and
            shares one block between its layers.
        position_encoding: `absolute` (BERT), `relative_bias` (MPNet, in addition to `absolute`),
            `disentangled` (DeBERTa) or `rotary` (ModernBERT). See `relative_attention`.
        pre_norm: Whether a layer normalizes its sublayers' inputs instead of their outputs.
        gated_activation: Whether a second projection multiplies the activation.
        global_layer_interval: With `rotary`, a layer whose index is not a multiple of this attends
            only to the tokens within `local_radius`, and uses `local_wavelength`.
    """

    vocabulary_size: int = stored("vocabulary_size")
    max_sequence_length: int = stored("positions", default=512)
    num_segments: int = stored("segments", default=2)
    num_layers: int = stored("layers")
    hidden_dim: int = stored("width")
    num_heads: int = stored("heads")
    intermediate_dim: int = stored("inner")
    activation: str = stored("activation", default="gelu")
    layer_norm_epsilon: float = stored("epsilon", default=1e-12)
    embedding_dim: int | None = stored("albert_width", default=None)
    position_encoding: str = stored("position_encoding", default="absolute")
    pre_norm: bool = stored("pre_norm", default=False)
    gated_activation: bool = stored("gated_activation", default=False)
    global_layer_interval: int = stored("global_layer_interval", default=1)
    local_radius: int = stored("local_radius", default=64)
    global_wavelength: float = stored("global_wavelength", default=160_000.0)
    local_wavelength: float = stored("local_wavelength", default=10_000.0)

    @property
    def has_absolute_positions(self) -> bool:
        return self.position_encoding in ("absolute", "relative_bias")

    @property
    def up_projection_dim(self) -> int:
        return self.intermediate_dim * (2 if self.gated_activation else 1)
