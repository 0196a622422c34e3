"""Tables on disk: reranking them, and tuning a policy on them."""
