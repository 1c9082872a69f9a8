add_subdirectory(TileToNVVM)
add_subdirectory(ExpandMath)
add_subdirectory(LowpToTile)
