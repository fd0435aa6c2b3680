"""The main job on sample photographs."""
