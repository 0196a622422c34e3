# A film service's home page, with every kind of rule. home_page.py builds the catalog and asks for a page.
catalogs:
  films: {path: catalog}
policies:
  home:
    catalog: films
    relevance_weight: 0.8
    # Try a few films that are nearly as good, so that the logs can tell how they do.
    temperature: 0.02
    filters:
      # Only films that at least five people have rated.
      - {attribute: votes, at_least: 5}
      # No horror on the front page.
      - {attribute: genres, any_of: Horror, negate: true}
    boosts:
      # Lift what is well liked by a tenth.
      - {when: {attribute: stars, at_least: 4}, multiply: 1.1}
      # Lift what is recent, by half as much for every ten years of age.
      - {attribute: year, add: 0.2, half_life: 10}
    repeat_penalties:
      # Less of the same decade.
      - {attribute: decade, penalty: 0.03}
    slots:
      # A hidden gem at 3, 8, 13 and so on, and nowhere else.
      - {when: {attribute: hidden_gem, any_of: true}, positions: [3], every: 5}
    caps:
      # One film of a series.
      - {attribute: series, max_count: 1}
      # At most three from before 1980.
      - {when: {attribute: year, below: 1980}, max_count: 3}
      # Never three comedies in a row.
      - {when: {attribute: genres, any_of: Comedy}, max_count: 2, window: 3}
    quotas:
      # A fifth from 2010 or later, spread down the page.
      - {when: {attribute: year, at_least: 2010}, min_share: 0.2}
      # Something for the family in every ten.
      - {when: {attribute: genres, any_of: [Animation, Children]}, min_count: 1, window: 10}
