"""The file catalog: one immutable snapshot, mapped into memory."""
