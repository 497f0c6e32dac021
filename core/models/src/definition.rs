//! A traced family as a model, which is traced again to train or to generate.

use std::collections::BTreeSet;
use std::sync::Arc;

use tensorweft_graph::{
    DType, Effect, Error, GenerationParts, Graph, GraphRequest, HostProgram, ModelDefinition, Parameter, ParameterKind,
    ParametricGraph, Port, Result, State, TensorType,
};

use crate::builder::{Mode, Traced, trace};
use crate::{Head, Pretrained};

pub(crate) struct Definition {
    pretrained: Pretrained,
    head: Head,
    pub(crate) traced: Traced,
}

impl Definition {
    pub(crate) fn new(pretrained: Pretrained, head: Head) -> Result<Self> {
        let traced = trace(&pretrained, head, Mode::Predict)?;
        for target in pretrained.lora.iter().flat_map(|lora| &lora.targets) {
            traced.ensure_adapted(target).map_err(|error| error.at(&pretrained.name))?;
        }
        let is_unread = |(name, _): &(&String, _)| !traced.kinds.contains_key(*name);
        if pretrained.gguf.is_some()
            && head == Head::CausalLm
            && let Some((name, _)) = pretrained.weights.iter().find(is_unread)
        {
            return Err(Error::unsupported(format!(
                "{} has a weight that its family lacks, {name:?}",
                pretrained.name
            ))
            .with_help("use the model's ONNX export"));
        }
        Ok(Self { pretrained, head, traced })
    }

    fn part(&self, head: Head, mode: Mode) -> Result<Arc<dyn ModelDefinition>> {
        Ok(Arc::new(Self { pretrained: self.pretrained.clone(), head, traced: trace(&self.pretrained, head, mode)? }))
    }
}

impl ModelDefinition for Definition {
    fn name(&self) -> &str {
        &self.pretrained.name
    }

    fn inputs(&self) -> &[Port] {
        self.traced.model.inputs()
    }

    fn outputs(&self) -> &[Port] {
        self.traced.model.outputs()
    }

    fn host_program(&self) -> &HostProgram {
        self.traced.model.host_program()
    }

    fn states(&self) -> &[State] {
        self.traced.model.states()
    }

    fn parameters(&self) -> Result<Vec<Parameter>> {
        let mut parameters = self.traced.model.parameters()?;
        for parameter in &mut parameters {
            parameter.kind = self.traced.kinds[&parameter.name];
            parameter.is_constant = parameter.kind == ParameterKind::Frozen;
        }
        Ok(parameters)
    }

    fn weight_sizes(&self) -> Vec<(DType, usize)> {
        self.traced.model.weight_sizes()
    }

    fn generation_parts(&self) -> Result<Option<GenerationParts>> {
        let encoder = match self.head {
            Head::CausalLm => None,
            Head::Seq2Seq => Some(self.part(Head::Encoder, Mode::Predict)?),
            _ => return Ok(None),
        };
        let config = &self.pretrained.config;
        let context = config.optional_count("max_position_embeddings")?.or(config.optional_count("n_positions")?);
        let context = context.filter(|_| encoder.is_none());
        Ok(Some(GenerationParts { encoder, decoder: self.part(self.head, Mode::Decode)?, context }))
    }

    fn parametric_graph(&self, request: &GraphRequest) -> Result<ParametricGraph> {
        if !request.training {
            return self.traced.model.parametric_graph(request);
        }
        let parameters = self.parameters()?;
        let frozen = parameters.iter().zip(&request.frozen).filter(|(_, is_frozen)| **is_frozen);
        let frozen: BTreeSet<&str> = frozen.map(|(parameter, _)| &parameter.name[..]).collect();
        let training = trace(&self.pretrained, self.head, Mode::Train { frozen: &frozen })?;
        let position_of = |name: &str| {
            parameters.iter().position(|each| each.name == name).expect("every mode has the same parameters")
        };

        // That trace takes the RNG key as an input of its own.
        let key_type = TensorType::new(DType::U32, Vec::new());
        let inner = training.model.parametric_graph(&GraphRequest {
            inputs: [&request.inputs[..], std::slice::from_ref(&key_type)].concat(),
            outputs: [&request.outputs[..], &training.updated].concat(),
            ..request.clone()
        })?;
        let mut graph = Graph::new();
        let mut operands: Vec<_> = request.inputs.iter().map(|ty| graph.input(ty.clone())).collect();
        operands.extend([graph.input(key_type); 2]);
        let values: Vec<_> = parameters.iter().map(|parameter| graph.input(parameter.value.ty())).collect();
        operands.extend(training.model.parameters()?.iter().map(|parameter| values[position_of(&parameter.name)]));
        graph.outputs = graph.inline(&inner.graph, &operands)?;
        let effects = training.updated.iter().map(|state| Effect::Update(position_of(state))).collect();
        Ok(ParametricGraph { graph, effects })
    }
}
