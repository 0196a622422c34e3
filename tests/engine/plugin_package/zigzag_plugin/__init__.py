from slatewise.plugin import SimilarityKind, Strategy

ZIGZAG = Strategy("zigzag_plugin.zigzag")
XQUAD = Strategy("zigzag_plugin.xquad", over_intents=True)
MANHATTAN = SimilarityKind("zigzag_plugin.manhattan", lowest=0)
