add_subdirectory(border_align)
add_subdirectory(deform_conv)
add_subdirectory(pad)
add_subdirectory(roi_pool)
