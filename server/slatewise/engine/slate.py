"""The result types, which the engine shares with the client."""

from slatewise_client.model.slate import Explanation, Measures, Note, NoteCode, Slate

__all__ = ["Explanation", "Measures", "Note", "NoteCode", "Slate"]
