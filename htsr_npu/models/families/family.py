"""What a model family has to say about itself."""


class ModelFamily:
    """What differs between models of different `model_type`s. The defaults suit a plain text model."""

    model_types: tuple[str, ...] = ()
    tower_names: tuple[str, ...] = ()
