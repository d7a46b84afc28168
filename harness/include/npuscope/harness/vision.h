#pragma once

#include "npuscope/runtime/tensor.h"

namespace cv {
class Mat;
}

namespace npuscope {

/// Makes a tensor of `type` from a matrix of any depth, which need not be continuous.
///
/// The type is NCHW or NHWC, as its `layout.axes` says or else as the shapes fit; a batch or
/// channel axis of 1 may be missing, and a larger batch repeats the image. A matrix of more than
/// two dimensions must have the type's shape. Each number is converted with rounding (ties to even)
/// and saturation. Nothing is resized, scaled or reordered: BGR stays BGR.
///
/// Throws InputError, with both shapes, if the size or the channels differ.
Tensor make_tensor(const TensorType& type, const cv::Mat& image);

}  // namespace npuscope
