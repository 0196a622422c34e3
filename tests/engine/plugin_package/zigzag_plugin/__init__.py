from slatewise.plugin import SimilarityKind, Strategy

ZIGZAG = Strategy("zigzag_plugin.zigzag")
MANHATTAN = SimilarityKind("zigzag_plugin.manhattan", lowest=0)
