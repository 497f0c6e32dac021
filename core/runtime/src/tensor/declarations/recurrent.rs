//! Recurrent layers.

use crate::tensor::{CellActivation, RecurrentOptions, Tensor};

declare! {
    Method "";
    /// An LSTM over `[batch, time, features]`. As in Keras, `kernel` is `[features, 4 * units]`, `recurrent_kernel` is
    /// `[units, 4 * units]`, and the gates are input, forget, candidate and output. It gives the hidden state after each
    /// step, as `[batch, time, units]`, and the final states.
    lstm(x: Tensor, kernel: Tensor, recurrent_kernel: Tensor, bias: Option<Tensor>; LstmOptions {
        initial_hidden: Option<Tensor>,
        /// The cell state before the first step; zeros by default.
        initial_cell: Option<Tensor>,
        mask: Option<Tensor>,
        reverse: bool = false,
        /// That of the candidate and of the cell state.
        activation: CellActivation = "tanh",
        /// That of the gates.
        recurrent_activation: CellActivation = "sigmoid",
    }) -> Named[outputs, hidden, cell] {
        let options = RecurrentOptions { bias, initial_hidden, initial_cell, mask, ..Default::default() };
        let options = options.reverse(reverse).activation(activation).recurrent_activation(recurrent_activation);
        x.lstm(&kernel, &recurrent_kernel, &options)
    }
    /// As `lstm`, for a GRU, whose three gates are update, reset and candidate. `bias` is `[3 * units]`, or
    /// `[2, 3 * units]` for that of the input and that of the hidden state.
    gru(x: Tensor, kernel: Tensor, recurrent_kernel: Tensor, bias: Option<Tensor>; GruOptions {
        initial_hidden: Option<Tensor>,
        mask: Option<Tensor>,
        reverse: bool = false,
        /// That of the candidate.
        activation: CellActivation = "tanh",
        /// That of the gates.
        recurrent_activation: CellActivation = "sigmoid",
        /// Whether the reset gate is applied after the matmul.
        reset_after: bool = true,
    }) -> Named[outputs, hidden] {
        let options = RecurrentOptions { bias, initial_hidden, mask, reset_after, ..Default::default() };
        let options = options.reverse(reverse).activation(activation).recurrent_activation(recurrent_activation);
        x.gru(&kernel, &recurrent_kernel, &options)
    }
    /// As `lstm`, for the cell `activation(x @ kernel + hidden @ recurrent_kernel + bias)`.
    rnn(x: Tensor, kernel: Tensor, recurrent_kernel: Tensor, bias: Option<Tensor>; RnnOptions {
        initial_hidden: Option<Tensor>,
        mask: Option<Tensor>,
        reverse: bool = false,
        /// What is applied to the sum.
        activation: CellActivation = "tanh",
    }) -> Named[outputs, hidden] {
        let options = RecurrentOptions { bias, initial_hidden, mask, reverse, activation, ..Default::default() };
        x.rnn(&kernel, &recurrent_kernel, &options)
    }
}
