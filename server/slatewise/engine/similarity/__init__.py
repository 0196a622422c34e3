"""How alike two items are. One kind a file; `space` mixes them."""
