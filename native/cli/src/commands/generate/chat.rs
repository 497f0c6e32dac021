//! Lays a prompt out as a chat model was trained to see it, by the model's own Jinja template.

use std::fmt::Write;

use minijinja::{Environment, ErrorKind as Fault};
use serde_json::{Value, json};
use tensorweft::{Error, ErrorKind, Result};

use crate::model::Model;
use crate::tokenizer::named_token;

/// Real templates take some hundred instructions for one turn.
const MOST_INSTRUCTIONS: u64 = 1_000_000;

/// `settings` is the model's tokenizer_config.json.
pub fn template(model: &Model, settings: &Value) -> Result<Option<String>> {
    if let Some(path) = model.side_file("chat_template.jinja")? {
        let text = std::fs::read_to_string(&path).map_err(|cause| {
            crate::console::io_error("read", &path, &cause).with_help("download it again, or leave it out with --raw")
        })?;
        return Ok(Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")));
    }
    let stored = &settings["chat_template"];
    let default = stored.as_array().and_then(|named| named.iter().find(|entry| entry["name"] == "default"));
    Ok(default.map_or(stored, |entry| &entry["template"]).as_str().map(String::from))
}

/// The environment is the one that transformers gives a template.
pub fn render(template: &str, settings: &Value, system: Option<&str>, prompt: &str) -> Result<String> {
    let mut jinja = Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_fuel(Some(MOST_INSTRUCTIONS));
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |why: String| {
        Err::<(), _>(minijinja::Error::new(Fault::InvalidOperation, why))
    });
    jinja.add_function("strftime_now", |format: &str| {
        let mut text = String::new();
        write!(text, "{}", chrono::Local::now().format(format)).map(|()| text).map_err(minijinja::Error::from)
    });
    let turns = system.map(|text| ("system", text)).into_iter().chain([("user", prompt)]);
    let messages: Value = turns.map(|(role, content)| json!({"role": role, "content": content})).collect();
    let mut context = json!({"messages": messages, "add_generation_prompt": true, "tools": null, "documents": null});
    for (name, entry) in settings.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token")) {
        named_token(entry).into_iter().for_each(|token| context[name] = token.into());
    }
    // This tag of transformers' only marks what the assistant says, for training.
    let template = template
        .replace(" endgeneration ", " endwith ")
        .replace("% generation ", "% with ")
        .replace("%- generation ", "%- with ");
    jinja.render_str(&template, context).map_err(|cause| {
        Error::new(ErrorKind::InvalidFile, format!("the model's chat template fails: {cause}"))
            .with_help("leave out --system if it allows none, or lay the prompt out yourself and add --raw")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_has_what_transformers_gives_it() {
        let template = "{{ bos_token }}\n  {% for turn in messages %}\n{% generation %}[{{ turn.role.upper() }}] {{ turn['content'].strip() }}{% endgeneration %}{% endfor %}\
            {% if add_generation_prompt and tools is none %}>{% endif %}";
        let text = render(template, &json!({"bos_token": {"content": "<s>"}}), Some("Be brief."), " {{ 1 < 2 }} ");
        assert_eq!(text.unwrap(), "<s>\n[SYSTEM] Be brief.[USER] {{ 1 < 2 }}>");
    }

    #[test]
    fn a_template_that_refuses_or_never_ends_is_an_error() {
        let failure = |template| render(template, &Value::Null, None, "").unwrap_err().to_string();
        assert!(failure("{{ raise_exception('no system role') }}").contains("no system role"));
        assert!(
            failure("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}").contains("fuel")
        );
        assert!(failure("{{ strftime_now('%!') }}").contains("--raw"));
    }
}
