"""The objects that a game is played on: trees and graphs in `symbolic`, images in `visual`."""
