//! The classical models, and the ops that prepare their features.

use super::{Operator, op};
use crate::onnx::composer::Composer;
use crate::onnx::host_ops::lookup;
use crate::onnx::node::Import::{Composed, HostOp, Identity, Many, One};
use crate::onnx::ops::ml::{features, linear, svm, trees};

pub const OPS: &[Operator] = &[
    op("ArrayFeatureExtractor", "", One(features::extract)),
    op("Binarizer", "threshold", One(features::binarise)),
    op("CategoryMapper", "cats_int64s cats_strings default_int64 default_string", composed!(features::map_categories)),
    op("FeatureVectorizer", "inputdimensions", One(features::vectorise)),
    op(
        "Imputer",
        "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
        One(features::impute),
    ),
    op(
        "LabelEncoder",
        "default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_strings keys_tensor \
         values_floats values_int64s values_strings values_tensor",
        HostOp(1, lookup::encode_labels),
    ),
    op(
        "LinearClassifier",
        "classlabels_ints classlabels_strings coefficients intercepts multi_class \
         post_transform=NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO",
        Many(linear::classify),
    ),
    op(
        "LinearRegressor",
        "coefficients intercepts post_transform=NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO targets",
        One(linear::regress),
    ),
    op("Normalizer", "norm=MAX|L1|L2", One(features::normalise)),
    op("OneHotEncoder", "cats_int64s cats_strings zeros", composed!(features::one_hot)),
    op(
        "SVMClassifier",
        "classlabels_ints classlabels_strings coefficients kernel_params kernel_type=LINEAR|POLY|RBF|SIGMOID \
         post_transform=NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO prob_a prob_b rho support_vectors vectors_per_class",
        composed!(svm::classify),
    ),
    op(
        "SVMRegressor",
        "coefficients kernel_params kernel_type=LINEAR|POLY|RBF|SIGMOID n_supports one_class \
         post_transform=NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO rho support_vectors",
        One(svm::regress),
    ),
    op("Scaler", "offset scale", One(features::scale)),
    op(
        "TreeEnsemble",
        "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs \
         nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes \
         nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots",
        composed!(trees::ensemble),
    ),
    op(
        "TreeEnsembleClassifier",
        "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights \
         class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids nodes_featureids \
         nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids \
         nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor \
         post_transform=NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO",
        composed!(trees::classify),
    ),
    op(
        "TreeEnsembleRegressor",
        "aggregate_function=AVERAGE|SUM|MIN|MAX base_values base_values_as_tensor n_targets nodes_falsenodeids \
         nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes \
         nodes_nodeids nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor \
         post_transform=NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO target_ids target_nodeids target_treeids target_weights \
         target_weights_as_tensor",
        composed!(trees::regress),
    ),
    op("ZipMap", "classlabels_int64s classlabels_strings", Identity),
];
