//! Lays a chat out as the model was trained to see it, by the model's Jinja template.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, ErrorKind as Fault};
use serde::Deserialize;
use tensorweft_graph::{Error, ErrorKind, Result};

use crate::json::Dumps;
use crate::{Files, Value};

/// Real templates take some hundred instructions for one turn.
const INSTRUCTIONS: u64 = 1_000_000;
/// Marks where a message that is to be continued ends.
const OPEN_END: &str = "CONTINUE_FINAL_MESSAGE_TAG ";

pub struct ChatTemplate {
    default: String,
    /// For a chat with tools, if the model has another for that.
    tool_use: Option<String>,
}

impl ChatTemplate {
    pub async fn open(files: &dyn Files) -> Result<Option<Self>> {
        if let Some(default) = files.text("chat_template.jinja").await? {
            return Ok(Some(Self { default, tool_use: files.text("additional_chat_templates/tool_use.jinja").await? }));
        }
        for file in ["tokenizer_config.json", "chat_template.json"] {
            let settings = files.settings(file).await?;
            let stored = &settings.value()["chat_template"];
            let named = |name: &str| {
                let entry = stored.as_list()?.iter().find(|entry| entry["name"].as_str() == Some(name))?;
                entry["template"].as_str().map(String::from)
            };
            if let Some(default) = stored.as_str().map(String::from).or_else(|| named("default")) {
                return Ok(Some(Self { default, tool_use: named("tool_use") }));
            }
        }
        Ok(None)
    }

    /// `variables` has `messages`, and whatever else the template is to see. `local_time` is in seconds from 1970.
    pub fn render(&self, variables: &Value, special_tokens: &[(String, String)], local_time: i64) -> Result<String> {
        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_fuel(Some(INSTRUCTIONS * (1 + variables["messages"].as_list().map_or(0, <[_]>::len) as u64)));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |why: String| Err::<(), _>(invalid(why)));
        jinja.add_function("strftime_now", move |format: &str| {
            let now = chrono::DateTime::from_timestamp(local_time, 0).unwrap_or_default().naive_utc();
            let mut text = String::new();
            write!(text, "{}", now.format(format)).map(|()| text).map_err(minijinja::Error::from)
        });
        jinja.add_filter("tojson", python_json);
        // In Python, None is not iterable.
        jinja.add_test("iterable", |value: &minijinja::Value| {
            value.kind() != ValueKind::None && value.try_iter().is_ok()
        });

        let mut context = vec![("tools".to_owned(), Value::Null), ("documents".to_owned(), Value::Null)];
        context.extend(special_tokens.iter().map(|(role, token)| (role.clone(), token.as_str().into())));
        context.extend(variables.as_map().unwrap_or_default().iter().cloned());
        let template = self.tool_use.as_ref().filter(|_| variables["tools"] != Value::Null).unwrap_or(&self.default);
        jinja.render_str(&without_generation_tags(template), Value::Map(context)).map_err(|cause| {
            Error::new(ErrorKind::InvalidFile, format!("the model's chat template fails: {cause}"))
                .with_help("give the roles that it allows, or lay the prompt out yourself and give it as a text")
        })
    }

    /// The chat up to the end of its last message's content, for the model to go on from there.
    pub fn render_open(
        &self,
        variables: &Value,
        special_tokens: &[(String, String)],
        local_time: i64,
    ) -> Result<String> {
        let refusal = || {
            Error::invalid(
                "the last message cannot be continued, since its content is not a text that the template shows",
            )
            .with_help("end with a message of the user's, or set continue_final_message to false")
        };
        let mut messages = variables["messages"].as_list().unwrap_or_default().to_vec();
        let Some(Value::Map(last)) = messages.last_mut() else { return Err(refusal()) };
        let Some((_, Value::Text(content))) = last.iter_mut().find(|(key, _)| key == "content") else {
            return Err(refusal());
        };
        content.push_str(OPEN_END);
        let marked =
            variables.as_map().unwrap_or_default().iter().cloned().chain([("messages".into(), messages.into())]);
        let text = self.render(&Value::map(marked), special_tokens, local_time)?;
        let (before, after) = text.split_at(text.rfind(OPEN_END.trim_end()).ok_or_else(refusal)?);
        // A template that trimmed the mark would have trimmed the content.
        Ok(if after.starts_with(OPEN_END) { before } else { before.trim_end() }.to_owned())
    }
}

fn invalid(why: String) -> minijinja::Error {
    minijinja::Error::new(Fault::InvalidOperation, why)
}

/// This tag of transformers' only marks what the assistant says, for training.
fn without_generation_tags(template: &str) -> String {
    let renamed = |part: &str| match part.split("%}").next().map(|tag| tag.trim_matches(['-', '+', ' ', '\t', '\n'])) {
        Some("generation" | "endgeneration") => part.replacen("generation", "with", 1),
        _ => part.to_owned(),
    };
    template.split("{%").map(renamed).collect::<Vec<_>>().join("{%")
}

/// Python's `json.dumps`. Jinja's own filter sorts keys, escapes HTML and leaves out spaces.
fn python_json(value: minijinja::Value, options: Kwargs) -> Result<String, minijinja::Error> {
    const MOST_INDENT: usize = 64;
    let indent = options.get::<Option<minijinja::Value>>("indent")?.map(|indent| match indent.as_str() {
        Some(text) => text.to_owned(),
        None => " ".repeat(indent.as_usize().unwrap_or(0).min(MOST_INDENT)),
    });
    let usual = vec![if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()];
    let separators = options.get::<Option<Vec<String>>>("separators")?.unwrap_or(usual);
    let [item_separator, key_separator] =
        separators.try_into().map_err(|_| invalid("separators is not a pair".into()))?;
    let flag = |name| options.get::<Option<bool>>(name).map(|flag| flag == Some(true));
    let dumps = Dumps {
        ensure_ascii: flag("ensure_ascii")?,
        sort_keys: flag("sort_keys")?,
        indent,
        item_separator,
        key_separator,
    };
    options.assert_all_used()?;
    // Through text, which makes keys that are numbers into strings, as Python does.
    let compact = serde_json::to_string(&value).map_err(|cause| invalid(cause.to_string()))?;
    let value = Value::deserialize(&mut serde_json::Deserializer::from_str(&compact));
    let mut text = String::new();
    dumps.write(&value.map_err(|cause| invalid(cause.to_string()))?, 0, &mut text);
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(template: &str, variables: &str) -> Result<String> {
        let template = ChatTemplate { default: template.into(), tool_use: None };
        template.render(&variables.parse()?, &[("bos_token".into(), "<s>".into())], 86_400)
    }

    #[test]
    fn a_template_has_what_transformers_gives_it() {
        let template = "{{ bos_token }}\n  {% for turn in messages %}\n{% generation %}[{{ turn.role.upper() }}] \
            {{ turn['content'].strip() }}{% endgeneration %}{% endfor %}\
            {% if tools is none and tools is not iterable and messages is iterable %}>{% endif %}{{ strftime_now('%d %b') }}";
        let text = render(template, r#"{"messages": [{"role": "user", "content": " {{ 1 < 2 }} "}]}"#);
        assert_eq!(text.unwrap(), "<s>\n[USER] {{ 1 < 2 }}>02 Jan");
    }

    /// The expected texts are those of Python's `json.dumps`.
    #[test]
    fn json_is_written_as_python_writes_it() {
        let variables = r#"{"x": {"z": "<é>,\n", "a": [1, 1e-7, 2.0, {}]}}"#;
        for (arguments, expected) in [
            ("", r#"{"z": "<é>,\n", "a": [1, 1e-07, 2.0, {}]}"#),
            ("(separators=(',', ':'), ensure_ascii=True)", r#"{"z":"<\u00e9>,\n","a":[1,1e-07,2.0,{}]}"#),
            ("(indent=1, sort_keys=True)", "{\n \"a\": [\n  1,\n  1e-07,\n  2.0,\n  {}\n ],\n \"z\": \"<é>,\\n\"\n}"),
        ] {
            assert_eq!(render(&format!("{{{{ x | tojson{arguments} }}}}"), variables).unwrap(), expected);
        }
    }

    #[test]
    fn a_template_that_refuses_or_never_ends_is_an_error() {
        let failure = |template| render(template, "{}").unwrap_err().to_string();
        assert!(failure("{{ raise_exception('no system role') }}").contains("no system role"));
        assert!(
            failure("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}").contains("fuel")
        );
        assert!(failure("{{ strftime_now('%!') }}").contains("chat template"));
    }
}
