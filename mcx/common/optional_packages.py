"""The check that a feature's optional package is installed."""

from importlib import import_module


def require_package(package: str, feature: str, extra: str | None = None) -> None:
    """Raise ImportError if `package` is missing. `extra` is the extra of mcx that has it."""
    try:
        import_module(package)
    except ModuleNotFoundError as error:
        remedy = f"install mcx with its `{extra}` extra" if extra else f"pip install {package}"
        raise ImportError(f"{feature} needs {package}: {remedy}") from error
