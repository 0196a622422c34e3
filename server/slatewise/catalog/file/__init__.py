"""The file catalog: one immutable snapshot, held in memory."""
