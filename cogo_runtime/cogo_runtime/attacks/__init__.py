"""The attack loop and its parts: views, gradient rules, losses and presets."""
