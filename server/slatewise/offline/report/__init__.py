"""The findings of a sweep as one HTML page that needs no network and no script."""
